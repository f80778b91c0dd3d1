"""Tell a request that the provider turned down, and so did not bill, from one of unknown fate."""

# After a timeout or a gateway's failure, the model may still have done the work.
_UNKNOWN_FATE = frozenset({408, 499, 502, 504, 524})
# As httpx, aiohttp and botocore name them.
_NO_CONNECTION = frozenset(
    {
        *("ConnectError", "ConnectTimeout", "PoolTimeout", "UnsupportedProtocol"),
        *("ClientConnectorError", "ConnectionTimeoutError"),
        *("EndpointConnectionError", "ConnectTimeoutError"),
    }
)


def is_refusal(status: int) -> bool:
    return 300 <= status < 600 and status not in _UNKNOWN_FATE


def was_refused(error: BaseException | None) -> bool:
    """Whether a client's exception, or its cause, carries an HTTP status that means no."""
    for each in (error, error and error.__cause__):
        response = getattr(each, "response", None)
        from_boto = isinstance(response, dict) and response.get("ResponseMetadata", {})
        for status in (
            getattr(each, "status_code", None),
            getattr(each, "code", None),
            from_boto and from_boto.get("HTTPStatusCode"),
        ):
            if type(status) is int and 400 <= status < 600:
                return is_refusal(status)
    return False


def was_not_sent(error: BaseException) -> bool:
    return any(cls.__name__ in _NO_CONNECTION for cls in type(error).__mro__)

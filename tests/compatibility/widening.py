"""Whether today's line of the surface still takes all that an earlier one took."""

import inspect

_BY_POSITION = inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD


def accepts(now, then):
    if "(" in then:
        (name, new), (old_name, old) = now.partition("(")[::2], then.partition("(")[::2]
        return bool(new) and name == old_name and _takes(_parameters(new), _parameters(old))
    new, old = now.split(), then.split()
    return len(new) == len(old) and all(map(_word_accepts, new, old))


def _word_accepts(now, then):
    """A command's argument may become optional, and an option may gain choices."""
    return now == f"{then}?" or set(then.split("|")) <= set(now.split("|"))


def _parameters(text):
    return inspect.signature(eval(f"lambda {text.removesuffix(')')}: 0")).parameters


def _takes(new, old):
    places = list(new)
    for place, (name, was) in enumerate(old.items()):
        if name not in new or new[name].kind != was.kind:
            return False
        if was.kind in _BY_POSITION and places.index(name) != place:
            return False
        if was.default is not was.empty and new[name].default != was.default:
            return False
    return all(each.default is not each.empty for name, each in new.items() if name not in old)


def still_taken(lines, current):
    return {then for then in lines if then in current or any(accepts(now, then) for now in current)}

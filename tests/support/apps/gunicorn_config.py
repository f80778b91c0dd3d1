"""Has each of gunicorn's workers log that it is ready."""


def post_worker_init(worker):
    worker.log.info("Worker ready")

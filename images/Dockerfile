# Installs a lock into the venv /opt/stack. By hand, with an output folder as the context:
#
#   docker build -f images/Dockerfile --build-arg LOCK=locks/NAME.txt --build-arg PYTHON=3.11 compat-out
#
# compat applies this file a few times, each on top of the last and with more of the lock, torch first.
# That is how stacks on one torch build share its layer.

ARG PYTHON=3.11
ARG BASE=python:${PYTHON}-slim
FROM ${BASE}
USER root

ARG LOCK=lock.txt
ARG PYTHON
# Debian packages, installed if the base has no compiler: triton compiles C at first use, and torch.compile C++.
ARG COMPILER="g++"
# Where pip finds the files. The image's history shows this, so give it no password.
ARG PIP_OPTIONS=""

COPY ${LOCK} /opt/stack/lock.txt

# pip runs from the wheel that ships with Python, so that the venv holds the lock and nothing else.
# Bytecode is made now, since a user who is not root could not keep it. Slim images lack even Python's own.
# Packages' tests and transformers' hundreds of models get none: a program loads few of those files, if any.
RUN set -eu; \
    if [ -n "$COMPILER" ] && ! command -v c++ >/dev/null; then \
        apt-get update; \
        apt-get install --yes --no-install-recommends $COMPILER; \
        rm -rf /var/lib/apt/lists/*; \
    fi; \
    python=/opt/stack/bin/python; \
    [ -e $python ] || "python$PYTHON" -m venv --without-pip /opt/stack; \
    stdlib=$($python -c 'import sysconfig; print(sysconfig.get_path("stdlib"))'); \
    pip=$(ls "$stdlib"/ensurepip/_bundled/pip-*.whl /usr/share/python-wheels/pip-*.whl 2>/dev/null | head -n 1); \
    [ -n "$pip" ] || { echo "ERROR: the base image's Python has no ensurepip. Add python3-venv to it."; exit 1; }; \
    $python -I "$pip/pip" install --isolated --no-deps --require-hashes --requirement /opt/stack/lock.txt \
        --no-cache-dir --no-compile --disable-pip-version-check --progress-bar off $PIP_OPTIONS; \
    $python -m compileall -qq -x '/(site-packages|tests?)/' "$stdlib" || true; \
    $python -m compileall -qq -j 0 -x '/tests/|/transformers/models/(?!auto/)' /opt/stack/lib || true; \
    chmod a+r /opt/stack/lock.txt

ENV PATH=/opt/stack/bin:$PATH VIRTUAL_ENV=/opt/stack
CMD ["python"]

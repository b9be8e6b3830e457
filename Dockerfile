FROM python:3.11-slim AS build
# PyTorch's own index has a CPU build, which is a tenth of the size of the one on PyPI.
ARG TORCH_INDEX=https://download.pytorch.org/whl/cpu
RUN python -m venv /opt/dares
ENV PATH=/opt/dares/bin:$PATH PIP_NO_CACHE_DIR=1
RUN pip install --index-url "$TORCH_INDEX" torch==2.13.0
WORKDIR /source
COPY . .
RUN pip install -c constraints.txt .

FROM python:3.11-slim
COPY --from=build /opt/dares /opt/dares
ENV PATH=/opt/dares/bin:$PATH PYTHONUNBUFFERED=1
# A new named volume takes its owner from the folder that it is mounted on.
RUN useradd --system --uid 10001 --create-home dares \
    && install -d -o dares -m 700 /state /keys
USER dares
WORKDIR /home/dares
ENTRYPOINT ["dares"]
CMD ["--help"]

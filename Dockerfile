FROM python:3.11-slim AS build
# Where to take PyTorch from, in place of its CPU build.
ARG TORCH_INDEX
ENV PIP_NO_CACHE_DIR=1
WORKDIR /source
COPY install.py constraints.txt ./
RUN python install.py /opt/dares -c constraints.txt
COPY . .
RUN python install.py /opt/dares -c constraints.txt .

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

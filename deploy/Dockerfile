# Build from the repository's root:
#   docker build -f deploy/Dockerfile -t relay .
#   docker build -f deploy/Dockerfile -t relay-agents --target agents .

# Any image of the Debian family with Python 3.11 or later, and its venv module.
ARG BASE=python:3.11-slim-bookworm
# Any image with Node.js 20 or later under /usr/local, for the same C library.
ARG NODE_BASE=node:22-bookworm-slim


FROM ${BASE} AS build
ARG UV_VERSION=0.13.15
ENV UV_PYTHON=/opt/relay/bin/python UV_COMPILE_BYTECODE=1 UV_NO_CACHE=1
RUN python3 -m venv /opt/uv \
    && /opt/uv/bin/pip install --quiet --no-cache-dir "uv==${UV_VERSION}" \
    && python3 -m venv --without-pip /opt/relay
WORKDIR /src
# As constraints, the lock file gives each version and adds none of the development tools.
COPY pyproject.toml requirements.lock ./
RUN /opt/uv/bin/uv pip install --requirement pyproject.toml --constraint requirements.lock
COPY . .
RUN /opt/uv/bin/uv pip install --no-deps .


FROM ${BASE} AS system
# A new volume takes the owner of the folder that it is mounted on.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates tini \
    && rm -r /var/lib/apt/lists/* \
    && groupadd --gid 10001 relay \
    && useradd --uid 10001 --gid relay --create-home --shell /bin/bash relay \
    && install --directory --owner relay --group relay /workspace /var/lib/relay \
    && ln -s /opt/relay/bin/relay /usr/local/bin/relay
COPY --chmod=755 deploy/image/bin/ /usr/local/bin/
ENV HOME=/home/relay LANG=C.UTF-8
WORKDIR /workspace
EXPOSE 8080
# Steps leave orphans, which PID 1 must reap.
ENTRYPOINT ["tini", "--"]
CMD ["relay", "--help"]


FROM ${NODE_BASE} AS node


FROM system AS agents
RUN apt-get update \
    && apt-get install --yes --no-install-recommends curl git openssh-client ripgrep \
    && rm -r /var/lib/apt/lists/*
COPY --chmod=644 deploy/image/gitconfig /etc/gitconfig
COPY --from=node /usr/local /opt/node
ENV PATH=/opt/agents/bin:/opt/node/bin:${PATH} DISABLE_AUTOUPDATER=1
# The versions that Relay's tests drive. Each has its program in a package, so no script need run.
COPY tests/agent_clis/package.json tests/agent_clis/package-lock.json /opt/agents/
RUN npm ci --prefix /opt/agents --ignore-scripts --no-audit --no-fund --cache /tmp/npm \
    && rm -r /tmp/npm \
    && arch="$(node --print process.arch)" bin=/opt/agents/bin \
    && mkdir "$bin" \
    && ln -s "../node_modules/@anthropic-ai/claude-code-linux-${arch}/claude" \
        "../node_modules/opencode-linux-${arch}/bin/opencode" \
        ../node_modules/.bin/codex ../node_modules/.bin/gemini "$bin"
# After the large layers, so that a new release of Relay reuses them.
COPY --from=build /opt/relay /opt/relay
USER 10001:10001


# Last, so that it is what a build with no target gives.
FROM system AS relay
COPY --from=build /opt/relay /opt/relay
# By number, so that Kubernetes can tell that it is not root.
USER 10001:10001

# The image of `make image`, for those who build with a container engine.
FROM python:3.12-slim AS build
WORKDIR /checkout
COPY pyproject.toml constraints.txt README.md ./
COPY src src
COPY deploy deploy
RUN pip install --quiet --constraint constraints.txt . && python -m deploy.image --root /image

FROM scratch
COPY --from=build /image/ /
ENV PATH=/usr/local/bin GIT_EXEC_PATH=/usr/local/bin HOME=/tmp SSL_CERT_FILE=/etc/ssl/cert.pem GIT_SSL_CAINFO=/etc/ssl/cert.pem MUSTER_HELM=helm MUSTER_KUSTOMIZE=kustomize MUSTER_SOPS=sops MUSTER_COSIGN=cosign
USER 65532:65532
ENTRYPOINT ["muster"]

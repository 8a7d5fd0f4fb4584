# The controller and the node agent. glibc, because NVIDIA's runtime adds nvidia-smi to the agent.
FROM python:3.11-slim AS build
WORKDIR /source
COPY pyproject.toml constraints.txt README.md ./
COPY src src
RUN python -m venv --without-pip /opt/closeknit \
 && pip --python /opt/closeknit/bin/python install --no-cache-dir -c constraints.txt '.[postgresql]'

FROM python:3.11-slim
COPY --from=build /opt/closeknit /opt/closeknit
ENV PATH=/opt/closeknit/bin:$PATH PYTHONUNBUFFERED=1
USER 65532:65532
EXPOSE 8080 9443
ENTRYPOINT ["closeknit"]
CMD ["serve", "--listen=:8080"]

FROM debian:bookworm-slim AS build
WORKDIR /src
COPY scripts/packages/build /tmp/packages
RUN apt-get update && xargs apt-get install -y --no-install-recommends dpkg-dev file </tmp/packages
COPY . .
RUN cmake -S . -B build -DCMAKE_BUILD_TYPE=Release \
    && cmake --build build --parallel "$(nproc)" \
    && cd build && cpack && mv ckptd_*.deb /ckptd.deb

FROM debian:bookworm-slim
COPY --from=build /ckptd.deb /tmp/ckptd.deb
RUN apt-get update \
    && apt-get install -y --no-install-recommends /tmp/ckptd.deb ca-certificates \
    && rm -rf /tmp/ckptd.deb /var/lib/apt/lists/* \
    && useradd --uid 10001 --user-group --home-dir /data --shell /usr/sbin/nologin ckptd \
    && install -d -m 700 -o ckptd -g ckptd /data
# A number, so that Kubernetes can tell that it is not root.
USER 10001:10001
VOLUME /data
EXPOSE 8570
# Past loopback the server wants CKPTD_TOKENS or --allow-anonymous, and says so.
ENV CKPTD_DATA=/data CKPTD_LISTEN=0.0.0.0:8570
HEALTHCHECK --interval=10s --timeout=5s --start-period=60s \
    CMD curl -fsSk --noproxy '*' -o /dev/null \
        "http${CKPTD_TLS_CERT:+s}://127.0.0.1:${CKPTD_LISTEN##*:}/readyz"
ENTRYPOINT ["ckptd"]
CMD ["serve"]

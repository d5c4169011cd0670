# Stateless replicas on S3 and PostgreSQL, behind HAProxy:
#   docker compose -f deploy/compose.replicas.yaml up [--scale ckptd=4]
# It has no tokens, so its one port is published on this machine's loopback only. Set
# POSTGRES_PASSWORD and S3_SECRET_KEY before the first start if others use this machine.
name: ckptd-replicas

x-s3: &s3
  AWS_ENDPOINT_URL: http://s3:8333
  AWS_REGION: us-east-1
  AWS_ACCESS_KEY_ID: ckptd
  AWS_SECRET_ACCESS_KEY: ${S3_SECRET_KEY:-example-secret}

x-confined: &confined
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

services:
  balancer:
    <<: *confined
    image: haproxy:3.2-alpine
    ports: ["127.0.0.1:8570:8570"]
    volumes: ["./haproxy.cfg:/usr/local/etc/haproxy/haproxy.cfg:ro"]
    depends_on:
      ckptd: {condition: service_healthy}
    restart: unless-stopped

  ckptd:
    <<: *confined
    build: ..
    command:
      - serve
      - --allow-anonymous
      # What other containers call it. Set CKPTD_ALLOWED_HOSTS to add names, between commas.
      - --allowed-hosts=balancer,ckptd,${CKPTD_ALLOWED_HOSTS:-}
      - --blobs=s3://checkpoints/store
      - --index=postgres://ckptd@postgres/ckptd
      - --cache-bytes=10G
    environment:
      <<: *s3
      PGPASSWORD: &postgres-password ${POSTGRES_PASSWORD:-example-password}
    # Unnamed, so that each replica gets a cache of its own.
    volumes: [/data]
    deploy: {replicas: 2}
    depends_on:
      postgres: {condition: service_healthy}
      bucket: {condition: service_completed_successfully}
    restart: unless-stopped
    stop_grace_period: 30s

  postgres:
    image: postgres:15
    environment:
      POSTGRES_USER: ckptd
      POSTGRES_PASSWORD: *postgres-password
    volumes: ["index:/var/lib/postgresql/data"]
    healthcheck:
      # Over TCP, because the server that sets up a new volume answers on the socket.
      test: [CMD, pg_isready, -q, -h, 127.0.0.1, -U, ckptd]
      interval: 2s
      retries: 30
    restart: unless-stopped

  s3:
    image: chrislusf/seaweedfs:4.18
    command: [mini, -dir=/data, -ip=s3, -webdav=false, -admin.ui=false]
    environment: *s3
    volumes: ["blobs:/data"]
    restart: unless-stopped

  # Waits for the object store and makes the bucket. It borrows the curl of ckptd's image.
  bucket:
    <<: *confined
    build: ..
    environment: *s3
    entrypoint: [sh, -ec]
    command:
      - |
        bucket() {
          curl -fsS -o /dev/null --retry 60 --retry-delay 1 --retry-connrefused \
            --aws-sigv4 "aws:amz:$$AWS_REGION:s3" -u "$$AWS_ACCESS_KEY_ID:$$AWS_SECRET_ACCESS_KEY" \
            -H 'x-amz-content-sha256: UNSIGNED-PAYLOAD' "$$@" "$$AWS_ENDPOINT_URL/checkpoints"
        }
        bucket --head 2>/dev/null || bucket -X PUT
    healthcheck: {disable: true}
    depends_on: [s3]

volumes:
  index:
  blobs:

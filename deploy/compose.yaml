# One process, with its index and blobs in a volume: docker compose -f deploy/compose.yaml up
# It has no tokens, so its port is published on this machine's loopback only.
name: ckptd
services:
  ckptd:
    build: ..
    image: ckptd
    pull_policy: build
    # Other containers call it ckptd. Set CKPTD_ALLOWED_HOSTS to add names, between commas.
    command: [serve, --allow-anonymous, "--allowed-hosts=ckptd,${CKPTD_ALLOWED_HOSTS:-}"]
    ports: ["127.0.0.1:8570:8570"]
    volumes: ["data:/data"]
    read_only: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    restart: unless-stopped
    stop_grace_period: 30s
volumes:
  data:

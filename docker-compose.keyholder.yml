# The keyholder's side, for a party that does not run the server. See docs/deploy.md.
name: dares-keyholder

services:
  keyholder:
    build: .
    init: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    command: [keyholder]
    environment:
      DARES_STATE: /state
      DARES_HOST: 0.0.0.0
      DARES_PORT: "8001"
      # The keyholder remembers these. One that is empty keeps its value, so none has a default.
      DARES_KEYHOLDER_TOKEN: ${DARES_KEYHOLDER_TOKEN:-}
      DARES_MIN_BATCH_SIZE: ${DARES_MIN_BATCH_SIZE:-}
      DARES_EPSILON: ${DARES_EPSILON:-}
      DARES_DELTA: ${DARES_DELTA:-}
      DARES_CONTRIBUTIONS: ${DARES_CONTRIBUTIONS:-}
      DARES_ISSUER: ${DARES_ISSUER:-}
      DARES_RATE: ${DARES_RATE:-}
      DARES_WEAKEN: ${DARES_WEAKEN:-}
    # Loopback only: a proxy on the host ends TLS.
    ports: ["127.0.0.1:8001:8001"]
    volumes: ["keyholder:/state"]
    restart: unless-stopped
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8001/healthz')"]
      interval: 10s
      start_period: 30s

volumes:
  keyholder:

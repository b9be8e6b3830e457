# The operator's side: Redis and the server. Another party runs docker-compose.keyholder.yml.
# docs/deploy.md explains the variables.
name: dares-server

services:
  redis:
    extends: {file: docker-compose.yml, service: redis}

  server:
    build: .
    init: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    command: [serve]
    environment:
      DARES_STATE: /state
      DARES_HOST: 0.0.0.0
      DARES_PORT: "8000"
      DARES_REDIS: redis://redis:6379
      DARES_KEYHOLDER: ${DARES_KEYHOLDER:?the https address of the keyholder}
      DARES_KEYHOLDER_TOKEN: ${DARES_KEYHOLDER_TOKEN:?the token from the party that runs the keyholder}
      # The server remembers these.
      DARES_FIELD: ${DARES_FIELD:-}
      DARES_SET: ${DARES_SET:-}
      DARES_FEDERATION: ${DARES_FEDERATION:-}
      # It does not remember these. Each must be set, if only to nothing, or a new shell would drop it.
      DARES_CATALOG: ${FEED_URL:-/catalog${FEED_URL?put it in .env, empty for the default}}
      DARES_POLL: ${DARES_POLL?put it in .env, empty for the default}
      DARES_KEEP_DAYS: ${DARES_KEEP_DAYS?put it in .env, empty for the default}
      DARES_JOIN_KEY: ${DARES_JOIN_KEY?put it in .env, empty for the default}
      DARES_ADMIN_KEY: ${DARES_ADMIN_KEY?put it in .env, empty for the default}
      DARES_TRUSTED_PROXY: ${DARES_TRUSTED_PROXY?put it in .env, empty for the default}
      DARES_CORS_ORIGIN: ${DARES_CORS_ORIGIN?put it in .env, empty for the default}
    # Loopback only: a proxy on the host ends TLS.
    ports: ["127.0.0.1:8000:8000"]
    volumes: ["server:/state", "${CATALOG_DIR:-./catalog}:/catalog:ro"]
    restart: unless-stopped
    depends_on:
      redis: {condition: service_healthy}
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8000/readyz')"]
      interval: 10s
      start_period: 60s

volumes:
  redis:
  server:

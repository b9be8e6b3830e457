# A whole federation on one machine, with a synthetic news site and simulated readers in a trial.
# One party runs both the server and the keyholder here, so this shows the protocol but protects
# nobody. docs/deploy.md has the two files for real use.
name: dares

x-dares: &dares
  build: .
  init: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-fleet: &fleet
  <<: *dares
  environment:
    DARES_SERVER: http://server:8000
    DARES_DATA: news-today
    DARES_ALLOW_HTTP: "true"
    DARES_JOIN_KEY: file:/keys/join.key
    DARES_KEYHOLDER_KEY: file:/keys/keyholder.pub
  volumes: ["keys:/keys:ro"]
  depends_on:
    server: {condition: service_healthy}

services:
  redis:
    image: redis:7.4-alpine
    command: [redis-server, --appendonly, "yes", --appendfsync, always, --save, "", --maxmemory-policy, noeviction, --dir, /data]
    volumes: ["redis:/data"]
    restart: unless-stopped
    healthcheck:
      test: [CMD, redis-cli, -e, ping]  # without -e, an answer such as LOADING passes
      interval: 2s
      retries: 30
      start_period: 10m  # a long log takes its time to load

  keyholder:
    <<: *dares
    command: [keyholder]
    environment:
      DARES_STATE: /state
      DARES_HOST: 0.0.0.0
      DARES_PORT: "8001"
      DARES_KEYHOLDER_TOKEN: file:/keys/keyholder.token
      DARES_PUBLIC_KEY_FILE: /keys/keyholder.pub
    volumes: ["keyholder:/state", "keys:/keys"]
    restart: unless-stopped
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8001/healthz')"]
      interval: 2s
      retries: 30

  server:
    <<: *dares
    command: [serve]
    environment:
      DARES_STATE: /state
      DARES_HOST: 0.0.0.0
      DARES_PORT: "8000"
      DARES_CATALOG: news-today
      DARES_SET: 'arms={"agent":0.5,"most_read":0.5}'
      DARES_RATE_LIMIT: "0"  # all the simulated devices share one address
      DARES_CORS_ORIGIN: http://127.0.0.1:8080 http://localhost:8080
      DARES_REDIS: redis://redis:6379
      DARES_KEYHOLDER: http://keyholder:8001
      DARES_ALLOW_HTTP: "true"
      DARES_KEYHOLDER_TOKEN: file:/keys/keyholder.token
      DARES_JOIN_KEY: file:/keys/join.key
      DARES_ADMIN_KEY: file:/keys/admin.key
    ports: ["127.0.0.1:8000:8000"]
    volumes: ["server:/state", "keys:/keys"]
    restart: unless-stopped
    depends_on:
      redis: {condition: service_healthy}
      keyholder: {condition: service_healthy}
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8000/readyz')"]
      interval: 2s
      retries: 60

  site:
    <<: *fleet
    command: [site, --host, 0.0.0.0, --port, "8080", --public-server, "http://127.0.0.1:8000"]
    ports: ["127.0.0.1:8080:8080"]
    restart: unless-stopped
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8080/healthz')"]
      interval: 2s
      retries: 30

  readers:
    <<: *fleet
    command: [devices, --visit-rate, "10", --admin-key, "file:/keys/admin.key"]
    restart: unless-stopped

  # `docker compose run --rm devices` trains the model on a month of synthetic clicks, and exits.
  devices:
    <<: *fleet
    command: [devices]
    profiles: [replay]

volumes:
  redis:
  keyholder:
  server:
  keys:

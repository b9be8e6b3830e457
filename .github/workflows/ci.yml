name: ci

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  checks:
    runs-on: ubuntu-latest
    container: python:3.11-bookworm
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - run: git config --global --add safe.directory "$GITHUB_WORKSPACE"
      - run: bash .ci/run

  compose:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - run: docker compose build
      - run: docker compose up --wait server
      - run: docker compose run --rm devices
      - name: The devices have trained the model
        run: |
          key=$(docker compose exec -T server cat /keys/join.key)
          curl -fsS -H "Authorization: Bearer $key" http://127.0.0.1:8000/v1/status |
            jq -e '.version > 0 and .privacy.masked and .discarded == 0'
      - if: failure()
        run: docker compose logs

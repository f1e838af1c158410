# The demo shop on PostgreSQL, behind a sidecar.
#
#   export SEAWALL_TOKEN=$(openssl rand -hex 16) SEAWALL_ADMIN__TOKEN=$(openssl rand -hex 16)
#   docker compose up --build
#   curl -i -H "Authorization: Bearer $SEAWALL_TOKEN" http://127.0.0.1:7480/v1/goods/42
#   docker compose exec postgres psql -U shop -c "UPDATE goods SET stock = 0 WHERE id = 42"
#
# The console is at http://127.0.0.1:7481, and asks for the admin token. `--profile fleet` adds
# two sidecars that share Valkey, on ports 7580 and 7680, with consoles on 7581 and 7681.
#
# PostgreSQL and Valkey publish no port. Give them real passwords before they do.
name: seawall

x-environment: &environment
  SEAWALL_CONFIG: /etc/seawall/seawall.toml
  SEAWALL_DATABASE__URL: postgres://shop_reader:shop_reader@postgres/shop
  # A container listens off loopback, so both tokens are required.
  SEAWALL_TOKEN: ${SEAWALL_TOKEN:?see the top of docker-compose.yml}
  SEAWALL_ADMIN__TOKEN: ${SEAWALL_ADMIN__TOKEN:?see the top of docker-compose.yml}

x-seawall: &seawall
  build: .
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  volumes:
    - ./config/compose/seawall.toml:/etc/seawall/seawall.toml:ro
    - /var/lib/seawall

x-sidecar: &sidecar
  <<: *seawall
  command: [serve]
  environment: *environment
  depends_on:
    postgres: { condition: service_healthy }
  healthcheck:
    test: [CMD, seawall, status, --admin-listen, "127.0.0.1:7481"]
    interval: 5s
  restart: unless-stopped
  # Time to drain and to write the snapshot.
  stop_grace_period: 30s

x-member: &member
  <<: *sidecar
  profiles: [fleet]
  environment:
    <<: *environment
    SEAWALL_SHARED__URL: redis://valkey
  depends_on:
    postgres: { condition: service_healthy }
    valkey: { condition: service_healthy }

services:
  postgres:
    image: postgres:17
    # With a bound on what a slot holds, the sidecars' caches stay warm across their restarts.
    command: [postgres, -c, wal_level=logical, -c, max_slot_wal_keep_size=1GB]
    environment:
      POSTGRES_USER: shop
      POSTGRES_PASSWORD: shop
    volumes:
      - ./migrations/postgres/0001_shop.sql:/docker-entrypoint-initdb.d/0001_shop.sql:ro
      - ./config/compose/reader.sql:/docker-entrypoint-initdb.d/9999_reader.sql:ro
      - postgres:/var/lib/postgresql/data
    healthcheck:
      # By TCP, which stays closed until the scripts above have run.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, shop]
      interval: 2s
      retries: 30

  sidecar:
    <<: *sidecar
    ports: ["127.0.0.1:7480:7480", "127.0.0.1:7481:7481"]

  valkey:
    image: valkey/valkey:8
    profiles: [fleet]
    command: [valkey-server, --save, "", --maxmemory, 256mb, --maxmemory-policy, volatile-lru]
    healthcheck:
      test: [CMD, valkey-cli, ping]
      interval: 2s

  fleet-a:
    <<: *member
    ports: ["127.0.0.1:7580:7480", "127.0.0.1:7581:7481"]

  fleet-b:
    <<: *member
    ports: ["127.0.0.1:7680:7480", "127.0.0.1:7681:7481"]

volumes:
  postgres:

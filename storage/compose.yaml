# A PostgreSQL server for nlitune:
#
#   export POSTGRES_PASSWORD=...
#   docker compose -f storage/compose.yaml up --detach
#   export NLITUNE_STORAGE=postgresql://nlitune:$POSTGRES_PASSWORD@localhost/nlitune
#
# It listens on this machine only. For workers on others, set LISTEN to this machine's address.
services:
  database:
    image: postgres:17
    command: ["postgres", "-c", "max_connections=300"]
    restart: unless-stopped
    environment:
      POSTGRES_USER: nlitune
      POSTGRES_DB: nlitune
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?choose a password}
    ports:
      - "${LISTEN:-127.0.0.1}:${PORT:-5432}:5432"
    volumes:
      - studies:/var/lib/postgresql/data
    healthcheck:
      test: ["CMD", "pg_isready", "--username", "nlitune"]
      interval: 10s

volumes:
  studies:

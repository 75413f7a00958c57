# A farm on one host: etcd, two orchestrators and some workers. docs/deploy.md has the steps.
name: evgraft

x-common: &common
  image: evgraft:0.1.0
  build: { context: .., dockerfile: deploy/Dockerfile }
  # The keys can be read only by the user who made them.
  user: ${KEYS_OWNER:?set it to the output of id -u}
  restart: unless-stopped

x-orchestrator: &orchestrator
  <<: *common
  depends_on: [etcd]
  networks: [store, farm]
  environment:
    EVGRAFT_CONFIG: /keys/settings.toml
  volumes:
    - ./keys/server:/keys:ro
    - artifacts:/data

services:
  etcd:
    <<: *common
    entrypoint: [etcd]
    command:
      - --data-dir=/data/etcd
      - --listen-client-urls=http://0.0.0.0:2379
      - --advertise-client-urls=http://etcd:2379
    networks: [store]
    volumes: [etcd:/data]

  orchestrator-1:
    <<: *orchestrator
    command: serve --listen 0.0.0.0:7070 --advertise https://orchestrator-1:7070 --etcd etcd:2379 --artifacts /data
    ports: [127.0.0.1:7070:7070]

  orchestrator-2:
    <<: *orchestrator
    command: serve --listen 0.0.0.0:7070 --advertise https://orchestrator-2:7070 --etcd etcd:2379 --artifacts /data
    ports: [127.0.0.1:7071:7070]

  worker:
    <<: *common
    command: worker --server https://orchestrator-1:7070 --server https://orchestrator-2:7070
    networks: [farm]
    environment:
      EVGRAFT_CONFIG: /keys/settings.toml
      EVGRAFT_DRAIN_SECONDS: 280
    stop_grace_period: 300s
    volumes:
      - ./keys/worker:/keys:ro
      - cache:/cache

networks:
  # etcd has no password here, so only the orchestrators share its network.
  store: { internal: true }
  farm: {}

volumes:
  etcd: {}
  artifacts: {}
  cache: {}

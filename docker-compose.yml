# A cluster to try: one ZooKeeper server and three bookies, without TLS, published on loopback only.
x-bookie: &bookie
  build: .
  restart: unless-stopped
  read_only: true
  stop_grace_period: 30s
  depends_on:
    zookeeper: {condition: service_healthy}
  environment:
    DAYBOOK_METADATA: zk://zookeeper:2181/daybook
    DAYBOOK_LISTEN: 0.0.0.0:4181
    DAYBOOK_HTTP: 0.0.0.0:4182
    DAYBOOK_INSECURE: "true"
    DAYBOOK_SERVER: 127.0.0.1:4181
  healthcheck:
    test: [CMD, ledgerctl, config, get, repair, --patience, 1s]
    interval: 10s
    timeout: 8s
    start_period: 1m

services:
  zookeeper:
    image: zookeeper:3.9
    restart: unless-stopped
    environment:
      ZOO_ADMINSERVER_ENABLED: "false"
      ZOO_AUTOPURGE_PURGEINTERVAL: "1"
    volumes: [zookeeper:/data, zookeeper-log:/datalog]
    healthcheck:
      test: [CMD, zkServer.sh, status]
      interval: 10s
      timeout: 8s
      start_period: 1m
  bookie1:
    <<: *bookie
    command: [serve, --id, bookie1, --advertise, "bookie1:4181"]
    ports: ["127.0.0.1:4181:4181", "127.0.0.1:4182:4182"]
    volumes: [bookie1:/data]
  bookie2:
    <<: *bookie
    command: [serve, --id, bookie2, --advertise, "bookie2:4181"]
    ports: ["127.0.0.1:4281:4181", "127.0.0.1:4282:4182"]
    volumes: [bookie2:/data]
  bookie3:
    <<: *bookie
    command: [serve, --id, bookie3, --advertise, "bookie3:4181"]
    ports: ["127.0.0.1:4381:4181", "127.0.0.1:4382:4182"]
    volumes: [bookie3:/data]

volumes: {zookeeper: {}, zookeeper-log: {}, bookie1: {}, bookie2: {}, bookie3: {}}

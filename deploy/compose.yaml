# One of each role, behind your own TLS proxy. docs/hybrid.md gives the order of the first start.
name: narrows

x-role: &role
  image: narrows
  build: { context: .., dockerfile: deploy/Dockerfile }
  restart: unless-stopped
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-database: &database
  image: postgres:17
  restart: unless-stopped

x-customer: &customer
  NARROWS_TENANT: ${TENANT:-main}
  NARROWS_REGION: ${REGION:?}
  NARROWS_CUSTOMER_KEY_FILE: /run/secrets/customer-key
  NARROWS_HOST_PRIVATE: ${HOST_PRIVATE:-}

services:
  control:
    <<: *role
    command: [serve, --role=control, "--peer-listen=0.0.0.0:8421"]
    environment:
      NARROWS_TENANT: ${TENANT:-main}
      NARROWS_REGION: ${REGION:?}
      NARROWS_DATABASE: postgresql://postgres:${CONTROL_PASSWORD:?}@control-db/postgres
      NARROWS_SEAL_KEY: ${CONTROL_SEAL_KEY:?}
    volumes: ["control:/state"]
    networks: [control-db, control]
    depends_on: [control-db]

  broker:
    <<: *role
    command:
      - serve
      - --role=broker
      - --peer=https://control:8421
      - --peer-listen=0.0.0.0:8421
      - --listen=0.0.0.0:8420
      - --behind-proxy
      - --url=${BROKER_URL:?}
    environment:
      <<: *customer
      NARROWS_DATABASE: postgresql://postgres:${BROKER_PASSWORD:?}@broker-db/postgres
      NARROWS_SEAL_KEY: ${BROKER_SEAL_KEY:?}
      NARROWS_INVITATION: ${BROKER_INVITATION:-}
    secrets: [customer-key]
    volumes: ["broker:/state", "./config:/config:ro"]
    ports: ["127.0.0.1:8430:8420"]
    networks: [broker-db, control, default]
    depends_on: [broker-db]

  gateway:
    <<: *role
    command:
      - serve
      - --role=gateway
      - --peer=https://broker:8421
      - --listen=0.0.0.0:8420
      - --behind-proxy
      - --url=${GATEWAY_URL:?}
    environment:
      <<: *customer
      NARROWS_INVITATION: ${GATEWAY_INVITATION:-}
    secrets: [customer-key]
    volumes: ["gateway:/state"]
    ports: ["127.0.0.1:8420:8420"]

  control-db:
    <<: *database
    environment: { POSTGRES_PASSWORD: "${CONTROL_PASSWORD:?}" }
    volumes: ["control-db:/var/lib/postgresql/data"]
    networks: [control-db]

  broker-db:
    <<: *database
    environment: { POSTGRES_PASSWORD: "${BROKER_PASSWORD:?}" }
    volumes: ["broker-db:/var/lib/postgresql/data"]
    networks: [broker-db]

networks:
  control: { internal: true }
  control-db: { internal: true }
  broker-db: { internal: true }

volumes: { control: {}, broker: {}, gateway: {}, control-db: {}, broker-db: {} }

secrets:
  customer-key: { file: ./customer.key }

apiVersion: example.com/v1
kind: Database
metadata:
  name: shop
spec:
  settings:
    max_connections: "50"
  migrations:
    001-orders: CREATE TABLE orders (id serial PRIMARY KEY, item text NOT NULL)
  backups:
    schedule: 0 3 * * *
    keep: 7

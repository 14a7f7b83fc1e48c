apiVersion: v2
name: shop
description: PostgreSQL with a generated password, a hook that creates its table, and a web server.
version: 1.0.0

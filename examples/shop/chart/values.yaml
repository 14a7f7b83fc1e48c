greeting: Hello
web:
  image: python:3.13-slim
  replicas: 1
database:
  image: postgres:17
  # With no size, the data lasts only as long as the pod.
  storage: 1Gi

apiVersion: v1
kind: Secret
metadata:
  name: shop
stringData:
  PASSWORD: change-me
---
apiVersion: example.com/v1
kind: WebApp
metadata:
  name: shop
spec:
  image: example.com/shop:1
  secretName: shop
  replicas: 2
  settings:
    CURRENCY: EUR

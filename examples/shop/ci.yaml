database:
  storage: ""

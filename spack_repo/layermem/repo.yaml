repo:
  namespace: layermem
  api: v2.0

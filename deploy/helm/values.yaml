image:
  # Build deploy/Dockerfile and push it where your cluster can pull it.
  repository: ""
  # By default the chart's appVersion.
  tag: ""
  pullSecrets: []

# Secrets made from the folders that `evgraft credentials init` writes.
credentials:
  serverSecret: evgraft-server
  workerSecret: evgraft-worker

artifacts:
  # s3://BUCKET/PREFIX
  url: ""
  # A secret whose keys are AWS_* variables. Leave it empty if the service account brings a role.
  secret: evgraft-s3

orchestrator:
  replicas: 2
  serviceAccountName: ""
  serviceType: ClusterIP
  # Keys of docs/fleet.md and docs/cluster.md, such as `lease_seconds: 10`.
  settings: {}
  resources:
    requests: { cpu: 500m, memory: 1Gi }
  nodeSelector: {}
  tolerations: []

worker:
  replicas: 2
  # Tasks at once. A pod asks for a core and 1 GiB for each.
  slots: 4
  # How long a pod that is told to stop may go on with its running tasks.
  drainSeconds: 600
  cacheMib: 20480
  settings: {}
  nodeSelector: {}
  tolerations: []

etcd:
  # Members of an etcd that you run. When there are none, the chart runs its own.
  endpoints: []
  # For your etcd: a secret with ca.crt, tls.crt and tls.key, and one with the keys `user` and `password`.
  tlsSecret: ""
  passwordSecret: ""
  # For the chart's etcd. The number of members cannot be changed after the first install.
  replicas: 3
  storage: 8Gi
  storageClassName: ""
  resources:
    requests: { cpu: 250m, memory: 512Mi }
  nodeSelector: {}
  tolerations: []

image:
  # Build it with packaging/docker/Dockerfile, and push it to a registry of your own.
  repository: stave
  # The chart's appVersion by default.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# The number of pods. Each is a broker, whose node.id is its ordinal.
replicas: 3
# How many of the first pods are also voters. It founds the cluster, and a later change moves no vote.
voters: 3

# Broker settings, which override the chart's own. Quote a number of more than 15 digits.
# ${env:NAME} is a variable, such as POD_NAME, and ${dir:/etc/stave/secret:KEY} is a key of `secret`.
settings:
  # A shard for each CPU in `resources`. Without this a pod would take one for each CPU of its machine.
  num.shards: 2
  # Half of the limit in `resources`, since partitions and sockets need memory beyond this budget.
  memory.bytes: 1073741824

# The name of a Secret to mount at /etc/stave/secret, for keys, certificates and passwords.
secret: ""
# More variables for the container.
env: []

resources:
  requests:
    cpu: 2
    memory: 2Gi
  limits:
    memory: 2Gi

# Each pod's volume needs direct IO, as ext4 and XFS have.
storage:
  size: 100Gi
  # The cluster's default class if it is empty.
  className: ""

# RuntimeDefault blocks io_uring in current runtimes. To confine the pods, copy
# packaging/docker/seccomp.json to /var/lib/kubelet/seccomp/stave.json on every machine, and set
# `type: Localhost` and `localhostProfile: stave.json`.
seccompProfile:
  type: Unconfined

# With OnDelete, a pod takes a change only when you delete it.
updateStrategy: RollingUpdate
# A broker is ready before its replicas have caught up, so an update waits this long after each pod.
minReadySeconds: 30

# Whether a NetworkPolicy keeps all other pods away from the internal port.
networkPolicy: true
clusterDomain: cluster.local

# Whether two pods may run on one machine, whose failure then takes both.
shareMachines: false
nodeSelector: {}
tolerations: []
topologySpreadConstraints: []
podAnnotations: {}

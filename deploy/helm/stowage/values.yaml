# One image serves the controller, the nodes and the in-cluster appliance.
image:
  repository: stowage
  tag: "" # The chart's appVersion if empty.
  pullPolicy: IfNotPresent
imagePullSecrets: []

# The appliances outside the cluster. `stowage kubernetes connect` prints an entry:
#   nas1:
#     server: https://nas1.example.com:8460
#     ca: PEM
#     provisionerToken: TOKEN
#     nodeToken: TOKEN
#     storageNetwork: 10.20.0.0/24   # Optional: mount from the appliance's address in this network.
#     nat: false                     # Optional: set it if source addresses and ports are translated.
appliances: {}
# The appliance for classes that name none. It is required if there are several appliances.
defaultAppliance: ""

# The kubelet's directory on the nodes. k0s uses /var/lib/k0s/kubelet, and MicroK8s uses
# /var/snap/microk8s/common/var/lib/kubelet.
kubeletDir: /var/lib/kubelet

# The StorageClasses to create, by name. You can add your own, with the keys that stowage-block shows.
# docs/kubernetes.md lists the parameters.
classes:
  stowage-block:
    enabled: true
    default: false
    reclaimPolicy: Delete
    volumeBindingMode: Immediate
    mountOptions: []
    allowedTopologies: []
    parameters:
      protocol: iscsi
  stowage-shared:
    parameters:
      protocol: nfs

# A VolumeSnapshotClass. The snapshot CRDs and the snapshot controller must be installed in the cluster.
snapshotClass:
  enabled: false
  name: stowage
  default: false
  deletionPolicy: Delete

# Turns on the snapshotter's feature gate for VolumeGroupSnapshots. The cluster needs the group snapshot CRDs of the
# snapshotter's version, and a snapshot controller with the same gate.
groupSnapshots:
  enabled: false

controller:
  # The name of a Secret to use instead of `appliances`. Its key appliances.yaml has the format that `stowage
  # kubernetes connect` prints, and needs only the provisioner tokens.
  existingSecret: ""
  priorityClassName: system-cluster-critical
  nodeSelector: {}
  tolerations: []
  affinity: {}
  resources:
    requests: {cpu: 10m, memory: 32Mi}

node:
  # Like controller.existingSecret, but it needs only the node tokens.
  existingSecret: ""
  priorityClassName: system-node-critical
  nodeSelector: {}
  tolerations:
    - operator: Exists
  affinity: {}
  resources:
    requests: {cpu: 10m, memory: 32Mi}

sidecars:
  registry: registry.k8s.io/sig-storage
  # If a tag is empty, the chart chooses one that suits the cluster's version.
  tags:
    provisioner: ""
    attacher: ""
    resizer: ""
    snapshotter: ""
    registrar: ""
  resources:
    requests: {cpu: 10m, memory: 24Mi}

# Runs an appliance named in-cluster in a pod. It stores its data in claims of another StorageClass.
appliance:
  enabled: false
  # Also serves SMB, for `shares` too, and adds the class stowage-smb.
  smb: false
  # `pool` stores the volumes, and `state` stores the inventory. Uninstalling keeps both claims. An empty
  # storageClassName means the cluster's default class.
  pool:
    storageClassName: ""
    size: 100Gi
    existingClaim: ""
  state:
    storageClassName: ""
    size: 1Gi
    existingClaim: ""
  # Existing claims in this namespace whose files the appliance shares in place. For each entry, the chart creates
  # a ReadWriteMany claim with the entry's name:
  #   photos-shared:
  #     existingClaim: photos
  #     size: 50Gi
  #     namespace: media   # Optional: the namespace of the new claim.
  shares: {}
  service:
    type: ClusterIP
    clusterIP: "" # Set it to keep the address through a reinstall, so that mounts survive.
    annotations: {}
  extraArgs: [] # More flags for `stowage serve`.
  priorityClassName: system-cluster-critical
  nodeSelector: {}
  tolerations: []
  affinity: {}
  resources:
    requests: {cpu: 100m, memory: 256Mi}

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
#     nat: false                     # Optional: source addresses and ports are rewritten on the way.
appliances: {}
# Serves the classes that name no appliance, when there are several.
defaultAppliance: ""

# k0s has /var/lib/k0s/kubelet, and MicroK8s /var/snap/microk8s/common/var/lib/kubelet.
kubeletDir: /var/lib/kubelet

# StorageClasses by name. Add your own; each takes the keys of the first.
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

# Needs the snapshot CRDs and the snapshot controller, which belong to the cluster.
snapshotClass:
  enabled: false
  name: stowage
  default: false
  deletionPolicy: Delete

controller:
  # A Secret whose key appliances.yaml stands in for `appliances`. It needs the provisioner tokens only.
  existingSecret: ""
  priorityClassName: system-cluster-critical
  nodeSelector: {}
  tolerations: []
  affinity: {}
  resources:
    requests: {cpu: 10m, memory: 32Mi}

node:
  # As controller.existingSecret, with the node tokens only.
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
  # An empty tag follows the cluster's version.
  tags:
    provisioner: ""
    attacher: ""
    resizer: ""
    snapshotter: ""
    registrar: ""
  resources:
    requests: {cpu: 10m, memory: 24Mi}

# Runs an appliance, named in-cluster, in a pod on claims of another class.
appliance:
  enabled: false
  # Serves SMB too, shares included, and adds the class stowage-smb.
  smb: false
  # Uninstalling deletes neither claim. An empty storageClassName means the cluster's default.
  pool:
    storageClassName: ""
    size: 100Gi
    existingClaim: ""
  state:
    storageClassName: ""
    size: 1Gi
    existingClaim: ""
  # Existing claims of this namespace to share as they are. Each gets a ReadWriteMany claim of its name:
  #   photos-shared:
  #     existingClaim: photos
  #     size: 50Gi
  #     namespace: media   # Optional: of the new claim.
  shares: {}
  service:
    type: ClusterIP
    clusterIP: "" # Set it to keep the address, and so the mounts, through a reinstall.
    annotations: {}
  extraArgs: [] # For `stowage serve`.
  priorityClassName: system-cluster-critical
  nodeSelector: {}
  tolerations: []
  affinity: {}
  resources:
    requests: {cpu: 100m, memory: 256Mi}

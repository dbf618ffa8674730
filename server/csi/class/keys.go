package class

// Driver is the CSI driver's name.
const Driver = "csi.stowage.dev"

// The keys of a node's topology.
const (
	TopologyNode   = "topology." + Driver + "/node"
	TopologyLustre = "topology." + Driver + "/lustre" // "true" if the node has the Lustre client, else "false".
)

// ContextID is the one key of a publish context. It holds the volume's ID, since a handle may be a name.
const ContextID = "id"

// LabelMGS keeps a class's mgs on the volume, where it can be changed, as a PersistentVolume cannot.
const LabelMGS = Driver + "/mgs"

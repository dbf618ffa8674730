package class

// Driver is the CSI driver's name.
const Driver = "csi.stowage.dev"

// The keys of a node's topology.
const (
	TopologyNode   = "topology." + Driver + "/node"
	TopologyLustre = "topology." + Driver + "/lustre" // "true" if the node has the Lustre client, else "false".
)

// The keys of a publish context. It never contains an address or a secret.
const (
	ContextID       = "id"       // The volume's ID, since a handle may be a name.
	ContextReadOnly = "readOnly" // "true" or "false". Only the node can make a direct Lustre mount read-only.
	ContextAdopted  = "adopted"  // "true" if the appliance serves an existing image or directory in place.
)

// LabelMGS is the volume label that stores a class's mgs. A label can be changed later, unlike the attributes of a
// PersistentVolume.
const LabelMGS = Driver + "/mgs"

package class

// Driver is the CSI driver's name.
const Driver = "csi.stowage.dev"

// The keys of a node's topology.
const (
	TopologyNode   = "topology." + Driver + "/node"
	TopologyLustre = "topology." + Driver + "/lustre" // "true" if the node has the Lustre client, else "false".
)

// The keys of a publish context, which holds no address and no secret.
const (
	ContextID       = "id"       // The volume's ID, since a handle may be a name.
	ContextReadOnly = "readOnly" // "true" or "false". No gateway holds a Lustre mount to its grant.
	ContextAdopted  = "adopted"  // "true" if the appliance serves an existing image or directory in place.
)

// LabelMGS keeps a class's mgs on the volume, where it can be changed, as a PersistentVolume cannot.
const LabelMGS = Driver + "/mgs"

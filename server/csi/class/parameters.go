// Package class parses what Kubernetes asks for: a StorageClass's parameters, and a volume's capabilities. It also
// defines the keys that the controller and the node service exchange.
package class

import (
	"fmt"
	"maps"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"stowage.dev/stowage/api"
)

// Protocol is the way in which nodes reach a volume.
type Protocol string

// The protocols.
const (
	ISCSI  Protocol = "iscsi"
	NFS    Protocol = "nfs"
	SMB    Protocol = "smb"
	Lustre Protocol = "lustre" // Nodes mount the volume's directory directly, bypassing the appliance.
)

// Type returns the type of the volumes that p can serve.
func (p Protocol) Type() api.VolumeType {
	if p == ISCSI {
		return api.TypeBlock
	}
	return api.TypeFile
}

// Gateway returns the protocol that the appliance serves for p. A Lustre volume is also exported over NFS, for nodes
// without a Lustre client.
func (p Protocol) Gateway() api.Protocol {
	switch p {
	case ISCSI:
		return api.ProtocolISCSI
	case SMB:
		return api.ProtocolSMB
	default:
		return api.ProtocolNFS4
	}
}

// Parameters is a StorageClass's parameters, or a PersistentVolume's attributes.
type Parameters struct {
	Protocol  Protocol // Empty if left out.
	Appliance string
	Pool      string
	Schedule  string
	CHAP      bool
	Cache     api.CacheMode // Empty if left out.
	Encrypt   bool
	Stripes   api.Stripes
	IOLimits  api.IOLimits
	FSName    string
	MGS       string
	MountPath string
	// ApplyFSGroup says whether a pod's fsGroup changes the volume's files. It is nil if left out.
	ApplyFSGroup *bool

	// ReplicateTo is a peer of the appliance. ReplicateEvery is empty for the appliance's default.
	ReplicateTo, ReplicateEvery string

	ClaimName, ClaimNamespace string
}

// maxValueBytes bounds a parameter's value.
const maxValueBytes = 1024

type parameter struct {
	protocols []Protocol // The protocols that the parameter applies to. Nil means all.
	set       func(p *Parameters, value string) error
}

var (
	fsNamePattern = regexp.MustCompile(`^[A-Za-z0-9_-]{1,8}$`)
	// An MGS is a list of NIDs: commas join one server's networks, and colons join failover servers.
	mgsPattern = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9.@:,_-]*[A-Za-z0-9]$`)
)

var parameters = map[string]parameter{
	"protocol": {nil, func(p *Parameters, value string) error {
		p.Protocol = Protocol(strings.ToLower(value))
		return want(slices.Contains([]Protocol{ISCSI, NFS, SMB, Lustre}, p.Protocol), "iscsi, nfs, smb or lustre")
	}},
	"appliance": {nil, func(p *Parameters, value string) error { p.Appliance = value; return nil }},
	"pool":      {nil, func(p *Parameters, value string) error { p.Pool = strings.ToLower(value); return nil }},
	"schedule": {nil, func(p *Parameters, value string) (err error) {
		p.Schedule, err = api.CleanName("schedule", "schedule", value)
		return want(err == nil, "the name of a schedule on the appliance, such as hourly")
	}},
	"replicateTo": {[]Protocol{ISCSI, NFS, SMB}, func(p *Parameters, value string) (err error) {
		p.ReplicateTo, err = api.CleanName("peer", "peer", value)
		return want(err == nil, "the name of a peer of the appliance, as `stowage peer list` shows it")
	}},
	"replicateEvery": {[]Protocol{ISCSI, NFS, SMB}, func(p *Parameters, value string) error {
		p.ReplicateEvery = value
		_, err := api.ParseReplicationInterval(value)
		return want(err == nil, "an interval from 1m to 31d, such as 5m")
	}},
	// The provisioner puts fsType into the capability, where it is checked.
	"fsType":  {[]Protocol{ISCSI}, func(*Parameters, string) error { return nil }},
	"chap":    {[]Protocol{ISCSI}, func(p *Parameters, value string) error { return setBool(&p.CHAP, value) }},
	"encrypt": {[]Protocol{SMB}, func(p *Parameters, value string) error { return setBool(&p.Encrypt, value) }},
	"cache": {[]Protocol{ISCSI}, func(p *Parameters, value string) (err error) {
		p.Cache, err = api.CleanCacheMode(api.CacheMode(value))
		return want(err == nil, "writethrough or writeback")
	}},
	"maxIOPS": {[]Protocol{ISCSI, NFS}, func(p *Parameters, value string) (err error) {
		p.IOLimits.MaxIOPS, err = api.ParseIOPS(value)
		return want(err == nil, "a number of operations per second, from 10 to 100000000")
	}},
	"maxBandwidth": {[]Protocol{ISCSI, NFS}, func(p *Parameters, value string) (err error) {
		p.IOLimits.MaxBandwidth, err = api.ParseBandwidth(value)
		return want(err == nil, "a size per second from 1M to 1Ti, such as 100Mi")
	}},
	"applyFSGroup": {[]Protocol{ISCSI, NFS, Lustre}, func(p *Parameters, value string) error {
		p.ApplyFSGroup = new(bool)
		return setBool(p.ApplyFSGroup, value)
	}},
	"stripeCount": {nil, func(p *Parameters, value string) (err error) {
		p.Stripes.Count, err = strconv.Atoi(value)
		return want(err == nil && p.Stripes.Count >= -1, "a number of targets, or -1 for all")
	}},
	"stripeSize": {nil, func(p *Parameters, value string) (err error) {
		p.Stripes.SizeBytes, err = api.ParseSize(value)
		return want(err == nil, "a size such as 4Mi")
	}},
	"fsName": {nil, func(p *Parameters, value string) error {
		p.FSName = value
		return want(fsNamePattern.MatchString(value), "the Lustre filesystem's name, of at most 8 characters")
	}},
	"mgs": {[]Protocol{Lustre}, func(p *Parameters, value string) error {
		p.MGS = value
		return CheckMGS(value)
	}},
	"mountPath": {[]Protocol{Lustre}, func(p *Parameters, value string) error {
		p.MountPath = path.Clean(value)
		return want(path.IsAbs(value) && p.MountPath != "/", "a directory on the nodes, such as /mnt/lustre")
	}},
}

// Names returns the parameters that a class may have, in order.
func Names() []string { return slices.Sorted(maps.Keys(parameters)) }

// CheckMGS returns an error unless mgs is valid as the part before ":/" in a Lustre mount's source.
func CheckMGS(mgs string) error {
	return want(mgsPattern.MatchString(mgs), "the MGS's address alone, such as mgs-0.example.com@tcp")
}

// Parse parses and validates parameters. Keys are case-insensitive, and an empty value counts as absent.
func Parse(given map[string]string) (Parameters, error) {
	parsed := Parameters{
		CHAP:           true,
		ClaimName:      given["csi.storage.k8s.io/pvc/name"],
		ClaimNamespace: given["csi.storage.k8s.io/pvc/namespace"],
	}
	names := Names()
	var seen []string
	for _, key := range slices.Sorted(maps.Keys(given)) {
		if FromKubernetes(key) {
			continue
		}
		index := slices.IndexFunc(names,
			func(name string) bool { return strings.EqualFold(name, strings.TrimSpace(key)) })
		if index < 0 {
			return parsed, api.Errorf(api.CodeInvalid, "unknown parameter %.64q; the known ones are %s",
				key, strings.Join(names, ", "))
		}
		name, value := names[index], strings.TrimSpace(given[key])
		switch {
		case value == "":
			continue
		case slices.Contains(seen, name):
			return parsed, api.Errorf(api.CodeInvalid, "parameter %s is given twice, in different spellings; keep one",
				name)
		case len(value) > maxValueBytes:
			return parsed, api.Errorf(api.CodeInvalid, "parameter %s is longer than %d bytes", name, maxValueBytes)
		}
		if err := parameters[name].set(&parsed, value); err != nil {
			return parsed, api.Errorf(api.CodeInvalid, "parameter %s is %q; %v", name, value, err)
		}
		seen = append(seen, name)
	}
	for _, name := range seen {
		if only := parameters[name].protocols; only != nil && !slices.Contains(only, parsed.NewProtocol()) {
			return parsed, api.Errorf(api.CodeInvalid, "parameter %s needs protocol: %s; set that, or remove it",
				name, only[0])
		}
	}
	if parsed.ReplicateEvery != "" && parsed.ReplicateTo == "" {
		return parsed, api.Errorf(api.CodeInvalid, "parameter replicateEvery needs replicateTo; name the peer there")
	}
	return parsed, nil
}

// FromKubernetes reports whether a sidecar or the kubelet added key.
func FromKubernetes(key string) bool {
	return strings.HasPrefix(key, "csi.storage.k8s.io/") || strings.HasPrefix(key, "storage.kubernetes.io/")
}

// NewProtocol returns the protocol of a new volume that is created with p.
func (p Parameters) NewProtocol() Protocol {
	if p.Protocol == "" {
		return ISCSI
	}
	return p.Protocol
}

// ProtocolFor returns the protocol that nodes use for volume. If p names none, as a static volume's attributes may
// not, it chooses one that the volume is served over.
func (p Parameters) ProtocolFor(volume api.Volume) (Protocol, error) {
	serves := func(protocol Protocol) bool { return slices.Contains(volume.Protocols, protocol.Gateway()) }
	protocol := p.Protocol
	switch {
	case protocol != "":
	case serves(ISCSI):
		protocol = ISCSI
	case serves(SMB) && !serves(NFS):
		protocol = SMB
	default:
		protocol = NFS
	}
	switch {
	case protocol == Lustre && volume.Lustre == nil:
		return "", api.Errorf(api.CodePrecondition,
			"volume %q is not a file volume in a Lustre pool; use another protocol", volume.Name)
	case protocol != Lustre && !serves(protocol):
		return "", api.Errorf(api.CodePrecondition,
			"volume %q is served over %s, not %s; change its protocols, or the attribute protocol",
			volume.Name, api.FormatProtocols(volume.Protocols), protocol.Gateway())
	}
	return protocol, nil
}

// Attributes returns the parameters that are stored in a PersistentVolume. They contain no address, so they never
// need to change.
func (p Parameters) Attributes() map[string]string {
	attributes := map[string]string{"protocol": string(p.NewProtocol())}
	if p.MountPath != "" {
		attributes["mountPath"] = p.MountPath
	}
	if p.ApplyFSGroup != nil {
		attributes["applyFSGroup"] = strconv.FormatBool(*p.ApplyFSGroup)
	}
	return attributes
}

func want(ok bool, what string) error {
	if ok {
		return nil
	}
	return fmt.Errorf("give %s", what)
}

func setBool(target *bool, value string) (err error) {
	*target, err = strconv.ParseBool(strings.ToLower(value))
	return want(err == nil, `"true" or "false"`)
}

package access

import (
	"crypto/hmac"
	"crypto/sha256"
	"errors"
	"slices"
	"strings"

	"stowage.dev/stowage/store"
	"stowage.dev/stowage/store/tree"
)

// A Kubernetes node mounts on behalf of all its pods, so its address alone must not open a volume: any pod could
// have the node mount it. A node's grant is therefore hidden. It puts the volume in no listing, and over NFS the
// client must show a secret to obtain its first file handle:
//
//   - It mounts a secret path, /ID+SECRET, which only the node plugin is told.
//   - The handle of the volume's root, which anyone could compute from the ID, must carry a token. All other
//     handles carry a MAC already.

// ErrHidden refuses a client that has only a hidden grant, and did not show its secret.
var ErrHidden = errors.New("a node's grant admits only the mounts that the CSI driver makes")

const (
	secretSeparator = "+" // No volume's name contains it.
	rootTokenBytes  = 16
)

// SecretPath returns the NFS path that a hidden grant with this secret admits.
func SecretPath(volume store.ID, secret string) string {
	return "/" + volume.String() + secretSeparator + secret
}

// RootToken derives [Export.RootToken] from the key that signs a volume's file handles.
func RootToken(handleKey []byte) []byte {
	mac := hmac.New(sha256.New, handleKey)
	mac.Write([]byte("root handle token"))
	return mac.Sum(nil)[:rootTokenBytes]
}

// Lookup returns the volume that the first component of an NFS path names, if it admits client by that path.
// It reports a refusal, without the secret that the component may contain.
func (t *Table) Lookup(client Client, component string) (*Volume, error) {
	name, secret, _ := strings.Cut(component, secretSeparator)
	volume := t.ByName(name)
	if volume == nil {
		t.Refused(Refusal{Client: client, Asked: name, Reason: ErrNoVolume.Error()})
		return nil, ErrNoVolume
	}
	export := volume.Export()
	if err := export.admitPath(client, secret); err != nil {
		t.Refused(Refusal{Client: client, Volume: export.ID, Asked: export.Name, Reason: err.Error()})
		return nil, err
	}
	return volume, nil
}

// Listed returns the volumes that client may see in a listing, in order of name.
func (t *Table) Listed(client Client) []*Volume {
	return slices.DeleteFunc(t.Granted(client), func(v *Volume) bool { return v.Export().admitPath(client, "") != nil })
}

// admitPath checks a client that names the volume, with a secret or with "".
func (e *Export) admitPath(client Client, secret string) error {
	rights, err := e.Admit(client)
	switch {
	case err != nil:
		return err
	case secret == "" && e.visibleTo(client, rights):
		return nil
	case secret != "" && e.hasHiddenGrant(client, func(g *Grant) bool {
		return hmac.Equal([]byte(g.PathSecret), []byte(secret))
	}):
		return nil
	}
	return ErrHidden
}

// visibleTo reports whether client would have at least these rights without its hidden grants. All mounts from one
// address share their rights, so a read-only grant to a network must not let a pod use its node's right to write.
func (e *Export) visibleTo(client Client, rights Rights) bool {
	grant := mostSpecific(e.Grants, func(g *Grant) bool { return !g.Hidden && g.matches(client) })
	return grant != nil && !rights.Exceeds(grant.Rights)
}

// hasHiddenGrant reports whether a hidden grant matches client and passes test.
func (e *Export) hasHiddenGrant(client Client, test func(*Grant) bool) bool {
	for i := range e.Grants {
		if grant := &e.Grants[i]; grant.Hidden && grant.matches(client) && test(grant) {
			return true
		}
	}
	return false
}

// ParseHandle checks the form of a file handle from an NFS client, and splits off the token of a root handle.
// Pass both to [Export.AdmitHandle]. The token is part of wire.
func ParseHandle(wire []byte) (handle tree.Handle, token []byte, err error) {
	handle, err = tree.ParseHandle(wire)
	if at := len(wire) - rootTokenBytes; err != nil && at > 0 {
		if root, err := tree.ParseHandle(wire[:at]); err == nil && root.IsRoot() {
			return root, wire[at:], nil
		}
	}
	return handle, nil, err
}

// AdmitHandle is [Export.Admit] for a client that presents a file handle. It checks the token of a root handle;
// the volume's tree checks the MAC of any other.
func (e *Export) AdmitHandle(client Client, handle tree.Handle, token []byte) error {
	rights, err := e.Admit(client)
	switch {
	case err != nil || !handle.IsRoot():
		return err
	case token != nil && hmac.Equal(token, e.RootToken):
		return nil
	case token == nil && e.visibleTo(client, rights):
		return nil
	case token == nil && e.hasHiddenGrant(client, func(g *Grant) bool { return g.TokenOptional }):
		return nil
	}
	return ErrHidden
}

// HandleBytes returns a file handle in the form that client must send back. The result may be part of handle.
func (e *Export) HandleBytes(client Client, handle *tree.Handle) []byte {
	if handle.IsRoot() && e.hasHiddenGrant(client, func(*Grant) bool { return true }) {
		return slices.Concat(handle.Bytes(), e.RootToken)
	}
	return handle.Bytes()
}

package volumes

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/server/catalog"
	"stowage.dev/stowage/server/record"
)

// errNameFree means that the volume which had the requested name is gone, so the create can start again.
var errNameFree = errors.New("the name is free again")

// repeatCreate answers a request to create a volume under the name that v has. It succeeds if v is what the request
// describes.
func (c *creator) repeatCreate(ctx context.Context, v *catalog.Volume, request api.CreateVolume) error {
	r := v.Record()
	if v.RequireLive() != nil || r.Name != request.Name {
		return errNameFree
	}
	if !c.catalog.For(ctx).Sees(v) { // It has been relabelled meanwhile.
		return nameTaken(r.Name)
	}
	if r.State == api.StateFailed {
		return cmp.Or(c.reconciler.Discard(ctx, v), errNameFree)
	}
	if request.MustBeNew {
		return nameTaken(r.Name)
	}
	difference, err := c.difference(ctx, v, request)
	if err != nil {
		return err
	}
	if difference != "" {
		return api.Errorf(api.CodeAlreadyExists,
			"volume %q exists already, with %s; choose another name, or change that one", r.Name, difference).At("name")
	}
	return c.reconciler.Reconcile(ctx, v)
}

// difference names the first thing in which v differs from what request asks for, or returns "".
func (c *creator) difference(ctx context.Context, v *catalog.Volume, request api.CreateVolume) (string, error) {
	has := v.Record()
	if request.Type != "" && request.Type != has.Kind().Type() {
		return "the type " + string(has.Type), nil
	}
	sized := request.SizeBytes != 0
	request.Type, request.SizeBytes = has.Kind().Type(), cmp.Or(request.SizeBytes, has.SizeBytes)
	if has.Source != nil {
		request.Protocols = defaultProtocols(request, has.Ownership)
	}
	wants, err := c.newRecord(v.ID, request)
	if err != nil {
		return "", err
	}
	if request.From != "" { // A clone has its source's stripes, unless it asks for others.
		wants.Stripes = wants.Stripes.Or(has.Stripes)
	}
	wantedPool, _ := c.pools.Find(request.Pool)
	switch {
	case sized && wants.SizeBytes != has.SizeBytes:
		return "a size of " + api.FormatSize(has.SizeBytes), nil
	case request.Pool != "" && wantedPool != v.Pool:
		return fmt.Sprintf("its data in pool %q", v.Pool.Name()), nil
	case !c.sameSource(ctx, request.From, has.Source) || !samePath(request.AdoptPath, has.AdoptedPath):
		return "another source", nil
	case !slices.Equal(wants.Protocols, has.Protocols) || !sameSecurity(&wants, has, request.ChosenCHAP):
		return "other protocols, or other settings for them", nil
	case request.IOLimits != api.IOLimits{} && wants.IOLimits != has.IOLimits:
		return "other I/O limits", nil
	case !sameSharing(request, has):
		return "other users, or another owner, mode or Time Machine setting", nil
	case request.Cache != "" && wants.Writeback != has.Writeback:
		return "the cache mode " + string(cacheMode(has.Writeback)), nil
	case wants.Stripes != has.Stripes || wants.FixedInodeLimit && wants.InodeLimit != has.InodeLimit:
		return "other stripes, or another inode limit", nil
	case slices.ContainsFunc(wants.Grants, func(g api.Grant) bool { return !slices.Contains(has.Grants, g) }):
		return "other grants", nil
	}
	for key, value := range wants.Labels {
		if got, ok := has.Labels[key]; !ok || got != value {
			return "other labels", nil
		}
	}
	return "", nil
}

// sameSecurity accepts a clone that requires more than was asked, since its source may have done so.
func sameSecurity(wants, has *record.Volume, chosen *api.ChosenCHAP) bool {
	wanted, actual := wants.Security(), has.Security()
	if has.Source != nil {
		wanted.CHAP, wanted.SMBEncrypt = wanted.CHAP || actual.CHAP, wanted.SMBEncrypt || actual.SMBEncrypt
	}
	if wanted.CHAP != actual.CHAP || has.Serves(api.ProtocolSMB) && wanted.SMBEncrypt != actual.SMBEncrypt {
		return false
	}
	if chosen == nil {
		return true
	}
	credentials, err := chosen.Over(*has.CHAP)
	return err == nil && credentials == *has.CHAP
}

func (c *creator) sameSource(ctx context.Context, ref string, has *record.Source) bool {
	if has == nil || ref == "" {
		return has == nil && ref == ""
	}
	from, err := c.findOrigin(ctx, ref)
	if err != nil {
		return ref == has.Ref
	}
	return from.source(has.Ref) == *has
}

// samePath reports whether a path as it was typed leads to one that has been resolved.
func samePath(typed, resolved string) bool {
	if typed == resolved || typed == "" {
		return typed == resolved
	}
	target, err := filepath.EvalSymlinks(typed)
	return err == nil && target == resolved
}

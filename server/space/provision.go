package space

import (
	"context"

	"stowage.dev/stowage/server/capacity"
	"stowage.dev/stowage/server/catalog"
	"stowage.dev/stowage/server/record"
)

// On a pool that is short of inodes, a default inode limit is lowered to fit, but not below both of these.
const (
	minInodes        = 64
	maxBytesPerInode = 4 << 20
)

// Provision reserves the size and the inode limit of next, which is about to become the record of a volume that is
// new, resized or undeleted. It may lower next's inode limit, unless a user chose that. Release the reservation, which
// may be nil, after the commit.
func (a *Accountant) Provision(
	ctx context.Context, v *catalog.Volume, next *record.Volume,
) (*capacity.Reservation, error) {
	if next.AdoptedPath != "" {
		return nil, nil
	}
	request := provisionRequest(v, next)
	if v.Listed() {
		old := v.Record()
		request.Advice = "clone the volume into another pool"
		switch {
		case old.Trashed():
			request.Advice, request.MinInodes = "", 0
		case next.SizeBytes <= old.SizeBytes && next.InodeLimit <= old.InodeLimit:
			return nil, nil
		}
		keepInodes(&request, old.InodeLimit)
	}
	return a.provision(ctx, v, next, request)
}

func provisionRequest(v *catalog.Volume, next *record.Volume) capacity.Request {
	request := capacity.Request{
		Subject: v.SubjectNamed(next.Name).Title, Advice: "choose another pool with --pool",
		Volume: v.ID, Limit: limitOf(next),
	}
	if !next.FixedInodeLimit {
		request.MinInodes = min(next.InodeLimit, max(minInodes, next.SizeBytes/maxBytesPerInode))
	}
	return request
}

// keepInodes keeps the ledger from lowering a request's inode limit below limit.
func keepInodes(request *capacity.Request, limit int64) {
	if request.MinInodes != 0 {
		request.MinInodes = min(max(request.MinInodes, limit), request.Limit.Inodes)
	}
}

func (a *Accountant) provision(
	ctx context.Context, v *catalog.Volume, next *record.Volume, request capacity.Request,
) (*capacity.Reservation, error) {
	reservation, err := a.Ledger(v.Pool).Reserve(ctx, request)
	if err == nil {
		next.InodeLimit = reservation.Limit().Inodes
	}
	return reservation, err
}

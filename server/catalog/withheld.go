package catalog

import "stowage.dev/stowage/api"

// Superseded is the value for [Volume.ConfirmEpoch] that says that another appliance has a later replication epoch.
const Superseded = -1

// ConfirmEpoch records that no other appliance serves the volume in a later replication epoch than this one. It is kept
// in memory only, so a replicated volume is not served after a restart until it is confirmed again. The caller
// publishes the volume if this is a change.
func (v *Volume) ConfirmEpoch(epoch int64) (changed bool) {
	return v.confirmedEpoch.Swap(epoch) != epoch
}

// Withheld says why a complete volume may not be served at present, or returns "".
func (v *Volume) Withheld() string { return v.Record().Withheld(v.confirmedEpoch.Load()) }

// RequireOwnData refuses a replica, whose data and settings only its source changes.
func (v *Volume) RequireOwnData() error {
	r := v.Record()
	if !r.IsReplica() {
		return nil
	}
	return api.Errorf(api.CodePrecondition, "volume %q is a replica; use its source, clone one of its snapshots, or "+
		"make it the volume with `stowage volume promote %s`", r.Name, r.Name)
}

package main

import (
	"context"

	"stowage.dev/stowage/api"
)

// renameAndMove gives a volume the name and the pool of a plan. It waits for the move.
func (r *volumeResource) renameAndMove(ctx context.Context, plan, state volumeModel) error {
	id := state.ID.ValueString()
	if !plan.Name.Equal(state.Name) {
		if _, err := r.client.RenameVolume(ctx, id, api.RenameVolume{Name: plan.Name.ValueString()}); err != nil {
			return err
		}
	}
	if !known(plan.Pool) || plan.Pool.Equal(state.Pool) {
		return nil
	}
	job, err := r.client.MoveVolume(ctx, id, api.MoveVolume{Pool: plan.Pool.ValueString()})
	if err == nil {
		_, err = r.client.WaitForJob(ctx, job, nil)
	}
	return err
}

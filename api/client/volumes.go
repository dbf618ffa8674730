package client

import (
	"context"
	"net/http"
	"net/url"
	"strconv"

	"stowage.dev/stowage/api"
)

// Volumes returns a page of volumes.
func (c *Client) Volumes(ctx context.Context, filter api.VolumeFilter) (api.Page[api.Volume], error) {
	return get[api.Page[api.Volume]](ctx, c, route{"volumes"}, listQuery(filter.Paging, map[string]string{
		"search": filter.Search, "pool": filter.Pool, "type": string(filter.Type),
		"selector": filter.Selector, "client": filter.Client,
		"sort": filter.Sort, "deleted": strconv.FormatBool(filter.Deleted),
	}))
}

// Volume returns a volume, by name or ID, without its secrets. One in the trash is not found.
func (c *Client) Volume(ctx context.Context, volume string) (api.Volume, error) {
	return get[api.Volume](ctx, c, route{"volumes", volume}, nil)
}

// VolumeWithSecrets is Volume with the CHAP secrets and the SMB password filled in.
func (c *Client) VolumeWithSecrets(ctx context.Context, volume string) (api.Volume, error) {
	return get[api.Volume](ctx, c, route{"volumes", volume}, url.Values{"secrets": {"true"}})
}

// CreateVolume creates, clones or adopts a volume. A clone may still be creating: see [Client.WaitForVolume].
func (c *Client) CreateVolume(ctx context.Context, request api.CreateVolume) (api.Volume, error) {
	return call[api.Volume](ctx, c, http.MethodPost, route{"volumes"}, nil, &request)
}

// UpdateVolume resizes a volume, or changes its labels or protocols.
func (c *Client) UpdateVolume(ctx context.Context, volume string, request api.UpdateVolume) (api.Volume, error) {
	return call[api.Volume](ctx, c, http.MethodPatch, route{"volumes", volume}, nil, &request)
}

// DeleteVolume moves a volume to the trash. It refuses one that a client is connected to.
func (c *Client) DeleteVolume(ctx context.Context, volume string) error {
	return c.remove(ctx, route{"volumes", volume}, nil)
}

// UndeleteVolume takes a volume out of the trash.
func (c *Client) UndeleteVolume(ctx context.Context, volume string, request api.Undelete) (api.Volume, error) {
	return call[api.Volume](ctx, c, http.MethodPost, route{"volumes", volume, "undelete"}, nil, &request)
}

// PurgeVolume removes a volume from the trash permanently.
func (c *Client) PurgeVolume(ctx context.Context, volume string) error {
	_, err := call[none, none](ctx, c, http.MethodPost, route{"volumes", volume, "purge"}, nil, nil)
	return err
}

// RotatePassword replaces a volume's SMB password or CHAP secrets, and returns the volume with the new ones.
func (c *Client) RotatePassword(ctx context.Context, volume string) (api.Volume, error) {
	return call[api.Volume, none](ctx, c, http.MethodPost, route{"volumes", volume, "rotate-password"}, nil, nil)
}

// Allow adds a grant, or replaces the one with the same Who.
func (c *Client) Allow(ctx context.Context, volume string, grant api.Grant) (api.Volume, error) {
	return call[api.Volume](ctx, c, http.MethodPut, route{"volumes", volume, "grants"}, nil, &grant)
}

// Deny removes a grant, if it is there. When it returns without an error, the clients that lose their access have no
// I/O in flight, and can start no more.
func (c *Client) Deny(ctx context.Context, volume, who string) (api.Volume, error) {
	return c.DenyWith(ctx, volume, who, api.DenyOptions{})
}

// DenyWith is Deny with options.
func (c *Client) DenyWith(ctx context.Context, volume, who string, options api.DenyOptions) (api.Volume, error) {
	query := url.Values{
		"who": {who}, "widen": {strconv.FormatBool(options.Widen)},
		"must_exist": {strconv.FormatBool(options.MustExist)},
	}
	return call[api.Volume, none](ctx, c, http.MethodDelete, route{"volumes", volume, "grants"}, query, nil)
}

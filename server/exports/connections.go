package exports

import (
	"context"
	"fmt"
	"slices"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/gateway/access"
	"stowage.dev/stowage/server/paging"
	"stowage.dev/stowage/server/report"
)

// Connections returns a page of the clients that are using volumes now.
func (p *Publisher) Connections(ctx context.Context, filter api.ConnectionFilter) (api.Page[api.Connection], error) {
	var client api.Who
	if filter.Client != "" {
		var err error
		if client, err = api.ParseWho("client", filter.Client); err != nil {
			return api.Page[api.Connection]{}, err
		} else if client.IQN == "" && !client.Network.IsValid() {
			return api.Page[api.Connection]{}, report.Invalid("client",
				"connections cannot be listed by %s; give an address, a CIDR or an IQN", client)
		}
	}
	list := p.config.Access.Connections
	if filter.Volume != "" {
		v, err := p.config.Catalog.For(ctx).Find(filter.Volume)
		if err != nil {
			return api.Page[api.Connection]{}, report.At("volume", err)
		}
		published := p.config.Access.ByID(v.ID)
		if published == nil {
			return api.Page[api.Connection]{Items: []api.Connection{}}, nil
		}
		list = published.Connections
	}
	connections, err := list(ctx)
	if err != nil {
		return api.Page[api.Connection]{}, api.Errorf(api.CodeUnavailable,
			"the connections cannot be listed: %v; try again later", err)
	}
	view := p.config.Catalog.For(ctx)
	connections = slices.DeleteFunc(connections, func(c access.Connection) bool {
		isClient := filter.Client == "" || client.Network.Contains(c.Client.Address.Addr().Unmap()) ||
			client.IQN != "" && client.IQN == api.Fold(c.Client.Name)
		return !isClient || !view.SeesID(c.Volume.Export().ID)
	})
	return paging.Of(connections, filter.Paging, connectionKey, viewConnection)
}

func connectionKey(c access.Connection) string {
	return fmt.Sprint(c.Volume.Export().Name, " ", c.Client.Address, " ", c.Client.Protocol, " ", c.Since.UnixNano())
}

func viewConnection(c access.Connection) api.Connection {
	export := c.Volume.Export()
	return api.Connection{
		VolumeID: export.ID.String(), VolumeName: export.Name, Protocol: api.Protocol(c.Client.Protocol),
		Address: c.Client.Address.Addr().Unmap().String(), Client: c.Client.Name,
		ReadOnly: c.ReadOnly, Since: c.Since.UTC(), Counters: api.Counters(c.Totals),
	}
}

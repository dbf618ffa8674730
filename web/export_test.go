package web

import (
	"stowage.dev/stowage/server/replicate"
	"stowage.dev/stowage/server/storage"
)

// routesWithoutServices returns routes that can be listed, but not served.
func routesWithoutServices() routes {
	return allRoutes(Config{Storage: new(storage.Storage), Replication: new(replicate.Service)}, nil)
}

// ChangePaths lists the patterns of all routes that change the appliance.
func ChangePaths() (paths []string) {
	for _, c := range routesWithoutServices().changes {
		paths = append(paths, c.path)
	}
	return paths
}

// PagePaths lists the patterns of all routes that change nothing.
func PagePaths() (paths []string) {
	for _, p := range routesWithoutServices().pages {
		paths = append(paths, p.path)
	}
	return paths
}

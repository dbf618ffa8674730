package fleet

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"

	"go.yaml.in/yaml/v3"

	"stowage.dev/stowage/api/client"
	"stowage.dev/stowage/server/yamlerror"
)

const (
	maxConfigBytes = 1 << 20 // The size limit of a Kubernetes Secret.
	maxAppliances  = 64
)

// Config lists the appliances. It is what `stowage kubernetes connect` prints, what the chart takes
// as values, and what `stowage csi --appliances` reads.
type Config struct {
	// DefaultAppliance serves the classes that name no appliance. It is optional if there is only one.
	DefaultAppliance string              `yaml:"defaultAppliance,omitempty"`
	Appliances       map[string]Endpoint `yaml:"appliances"`
}

// Endpoint says how to reach one appliance.
type Endpoint struct {
	Server           string `yaml:"server"`
	CA               string `yaml:"ca,omitempty"`
	ProvisionerToken string `yaml:"provisionerToken,omitempty"`
	NodeToken        string `yaml:"nodeToken,omitempty"`
	// StorageNetwork is a CIDR. Nodes mount from the appliance's address in it.
	StorageNetwork string `yaml:"storageNetwork,omitempty"`
	// NAT is set if source addresses and ports are translated on the way, as behind a Kubernetes Service.
	NAT bool `yaml:"nat,omitempty"`
}

// Single returns the Config of one appliance, named "local", whose token serves every role.
func Single(c client.Config) Config {
	return Config{Appliances: map[string]Endpoint{
		"local": {Server: c.Server, CA: string(c.CA), ProvisionerToken: c.Token, NodeToken: c.Token},
	}}
}

// LoadConfig reads a Config from a YAML file.
func LoadConfig(path string) (Config, error) {
	file, err := os.Open(path)
	if err != nil {
		return Config{}, err
	}
	defer file.Close()
	config, err := parseConfig(file)
	if err != nil {
		return Config{}, fmt.Errorf("%s: %w; `stowage kubernetes connect` prints such a file", path, err)
	}
	return config, nil
}

func parseConfig(source io.Reader) (Config, error) {
	text, err := io.ReadAll(io.LimitReader(source, maxConfigBytes+1))
	if err != nil {
		return Config{}, err
	}
	if len(text) > maxConfigBytes {
		return Config{}, errors.New("it is larger than 1 MiB")
	}
	decoder := yaml.NewDecoder(bytes.NewReader(text))
	decoder.KnownFields(true)
	var config Config
	if err := decoder.Decode(&config); err != nil && !errors.Is(err, io.EOF) {
		return Config{}, yamlerror.Explain(err)
	}
	if len(config.Appliances) == 0 {
		return Config{}, errors.New("it lists no appliances")
	}
	// Refuse a second document. The driver would ignore its appliances, and treat their volumes as deleted.
	for {
		var rest *Config
		switch err := decoder.Decode(&rest); {
		case errors.Is(err, io.EOF):
			return config, nil
		case err != nil || rest != nil:
			return Config{}, errors.New("it contains more than one YAML document; list all appliances in the first")
		}
	}
}

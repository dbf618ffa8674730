package server

import (
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/web"
)

// SystemDataDir is the data directory of a server that root runs.
const SystemDataDir = "/var/lib/stowage"

// Config holds the settings of `stowage serve`. [Config.AddFlags] describes each, and gives the defaults.
type Config struct {
	File         string
	DataDir      string
	DefaultPool  string
	PresetTokens string
	Restic       string

	API, ISCSI, NFS, SMB Address
	Portmapper           PortmapperAddress
	CSI                  string
	Advertise            Host
	TLSCert, TLSKey      string
	InsecureHTTP         bool
	ExternalURL          web.ExternalURL

	NFSLease, TrashKeep time.Duration
	NFSManageGIDs       bool

	Standby StandbyConfig

	LogLevel slog.Level
	LogJSON  bool
}

// AddFlags sets c to the defaults, and adds a flag for each setting.
func (c *Config) AddFlags(flags *pflag.FlagSet) {
	*c = Config{API: "127.0.0.1:8460", ISCSI: ":3260", NFS: ":2049", NFSLease: 30 * time.Second,
		TrashKeep: 72 * time.Hour}
	flags.Var(pathFlag{value: &c.File}, configFlag, "YAML `file` of settings, whose keys are these flags' names")
	flags.Var(pathFlag{value: &c.DataDir}, "data-dir", DataDirUsage)
	flags.Var(pathFlag{value: &c.DefaultPool}, "default-pool",
		"`directory` of the pool that the first start creates or imports (default: pool, in the data directory)")
	flags.Var(pathFlag{value: &c.PresetTokens}, "preset-tokens",
		"`directory` of token files, each named after its token's role")
	flags.Var(pathFlag{value: &c.Restic}, "restic", "the restic `file` to run for backups (default: restic on PATH)")
	flags.Var(&c.API, "api", "where the API and the web UI listen, or off; beyond loopback they use TLS")
	flags.Var(&c.ISCSI, "iscsi", "where iSCSI listens, or off")
	flags.Var(&c.NFS, "nfs", "where NFS listens, or off")
	flags.Var(&c.SMB, "smb", "where SMB listens, such as :445; it needs Samba")
	flags.Var(&c.Portmapper, "portmapper",
		"where the portmapper for NFSv3 listens, such as :111, or off; if the host's rpcbind has that port, register "+
			"with it (default: port 111 once a volume has nfs3, if root runs the server and NFS is on port 2049)")
	flags.Var(pathFlag{&c.CSI, "unix://"}, "csi",
		"`socket` on which to serve the CSI driver too, such as unix:///run/stowage/csi.sock")
	flags.Var(&c.Advertise, "advertise",
		"name or address at which clients reach the appliance (default: that of the default route)")
	flags.Var(&c.ExternalURL, "external-url",
		"where browsers reach the web UI through a reverse proxy that strips the path, "+
			"such as https://example.org/storage/")
	flags.Var(pathFlag{value: &c.TLSCert}, "tls-cert",
		"PEM `file` of the API's certificate and its chain (default: one from the appliance's own CA)")
	flags.Var(pathFlag{value: &c.TLSKey}, "tls-key", "PEM `file` of that certificate's key")
	flags.BoolVar(&c.InsecureHTTP, "insecure-http", false, "serve the API as plain HTTP even beyond loopback")
	flags.Var(&durationFlag{&c.NFSLease, time.Second, time.Hour}, "nfs-lease",
		"how long an unresponsive NFS client keeps its locks")
	flags.BoolVar(&c.NFSManageGIDs, "nfs-manage-gids", false,
		"look up each NFS user's groups on the appliance, since a call carries only 16")
	flags.Var(&durationFlag{&c.TrashKeep, time.Second, 3650 * day}, "trash-keep",
		"how long a deleted volume stays in the trash")
	c.Standby.addFlags(flags)
	flags.Var((*level)(&c.LogLevel), "log-level", "debug, info, warn or error")
	flags.BoolVar(&c.LogJSON, "log-json", false, "write the log as JSON")
}

// DataDirUsage describes --data-dir, which the client commands take too.
const DataDirUsage = "the appliance's data `directory` (default: " + SystemDataDir +
	" for root, else stowage in the XDG data directory)"

// FindDataDir returns the data directory as an absolute path: given, or else the user's default.
func FindDataDir(given string) (string, error) {
	xdg := os.Getenv("XDG_DATA_HOME")
	switch {
	case given != "":
		return filepath.Abs(given)
	case os.Geteuid() == 0:
		return SystemDataDir, nil
	case filepath.IsAbs(xdg):
		return filepath.Join(xdg, "stowage"), nil
	}
	home, err := os.UserHomeDir()
	if err != nil {
		return "", fmt.Errorf("there is no default data directory (%w); give --data-dir", err)
	}
	return filepath.Join(home, ".local", "share", "stowage"), nil
}

// complete fills in the defaults that depend on other settings, and checks those that depend on each other.
func (c *Config) complete() (err error) {
	switch {
	case (c.TLSCert == "") != (c.TLSKey == ""):
		return errors.New("--tls-cert and --tls-key go together; give both, " +
			"or neither for a certificate of the appliance's own")
	case c.TLSCert != "" && c.InsecureHTTP:
		return errors.New("--insecure-http turns TLS off, and --tls-cert turns it on; drop one")
	case c.Portmapper.Address != "" && c.NFS == "":
		return errors.New("--portmapper needs NFS; give --nfs an address")
	case c.servesCSI() && c.API == "":
		return errors.New("--csi needs the API; give --api an address")
	}
	c.Portmapper.complete(c.NFS, os.Geteuid() == 0)
	if err := c.Standby.check(); err != nil {
		return err
	}
	if c.Standby.Enabled && c.Advertise == "" {
		c.Advertise = Host(c.Standby.FloatingAddress.Addr().String())
	}
	if c.DataDir, err = FindDataDir(c.DataDir); err != nil {
		return err
	}
	if c.DefaultPool == "" {
		c.DefaultPool = filepath.Join(c.DataDir, "pool")
	}
	c.DefaultPool, err = filepath.Abs(c.DefaultPool)
	return err
}

func (c *Config) servesCSI() bool { return c.CSI != "" && !strings.EqualFold(c.CSI, "off") }

// Address is where a listener binds, as HOST:PORT or :PORT. The empty Address is off.
type Address string

// Set reads an address, or a word for off.
func (a *Address) Set(text string) error {
	switch text = strings.ToLower(strings.TrimSpace(text)); text {
	case "", "off", "none", "no", "false":
		*a = ""
		return nil
	}
	host, port, err := net.SplitHostPort(text)
	if err != nil {
		return errors.New("write :PORT for all addresses, ADDRESS:PORT or [IPV6]:PORT for one, or off")
	}
	if _, err := strconv.ParseUint(port, 10, 16); err != nil {
		return errors.New("a port is a number up to 65535, and 0 picks a free one")
	}
	*a = Address(net.JoinHostPort(host, port))
	return nil
}

func (a *Address) String() string { return string(*a) }

func (a *Address) port() uint16 {
	_, port, _ := net.SplitHostPort(string(*a)) // Set has validated the address and its port.
	number, _ := strconv.ParseUint(port, 10, 16)
	return uint16(number)
}

// Type names the value in --help.
func (*Address) Type() string { return "address" }

// Host is a DNS name or an address, without a port. It goes into certificates and command lines.
type Host string

const maxHostLength = 253

var dnsName = regexp.MustCompile(`^([a-z0-9][a-z0-9_-]{0,62}\.)*[a-z0-9_-]{0,62}[a-z][a-z0-9_-]*$`)

// Set reads a name or an address.
func (h *Host) Set(text string) error {
	text = strings.ToLower(strings.TrimSpace(text))
	address, err := netip.ParseAddr(strings.TrimSuffix(strings.TrimPrefix(text, "["), "]"))
	name := strings.TrimSuffix(text, ".")
	switch {
	case err == nil && (address.IsUnspecified() || address.Zone() != ""):
		return errors.New("no other machine can reach that address; give one of the appliance's own")
	case err == nil:
		*h = Host(address.Unmap().String())
	case text == "" || (len(name) <= maxHostLength && name != "" && name[0] != '-' && dnsName.MatchString(name)):
		*h = Host(name)
	default:
		return errors.New("give a name or an address alone, with no scheme or port, like nas.example.com or 192.0.2.10")
	}
	return nil
}

func (h *Host) String() string { return string(*h) }

// Type names the value in --help.
func (*Host) Type() string { return "host" }

const day = 24 * time.Hour

// durationFlag is a duration within bounds.
type durationFlag struct {
	value           *time.Duration
	lowest, highest time.Duration
}

func (s *durationFlag) Set(text string) error {
	value, err := api.ParseDuration(text)
	switch {
	case err != nil:
		return err
	case value < s.lowest || value > s.highest:
		return fmt.Errorf("it must be between %s and %s", formatDuration(s.lowest), formatDuration(s.highest))
	}
	*s.value = value
	return nil
}

func (s *durationFlag) String() string { return formatDuration(*s.value) }
func (*durationFlag) Type() string     { return "duration" }

func formatDuration(d time.Duration) string {
	if d%time.Hour == 0 {
		return fmt.Sprintf("%dh", d/time.Hour)
	}
	return d.String()
}

type level slog.Level

func (l *level) Set(text string) error {
	text = strings.Replace(strings.ToLower(strings.TrimSpace(text)), "warning", "warn", 1)
	if (*slog.Level)(l).UnmarshalText([]byte(text)) != nil {
		return errors.New("use debug, info, warn or error")
	}
	return nil
}

func (l *level) String() string { return strings.ToLower(slog.Level(*l).String()) }
func (*level) Type() string     { return "level" }

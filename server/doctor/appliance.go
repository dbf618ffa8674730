package doctor

import (
	"context"
	"crypto/x509"
	"maps"
	"net/netip"
	"net/url"
	"slices"
	"time"

	"stowage.dev/stowage/api"
)

const (
	restart = "systemctl restart stowage"
	// expiryWarning is shorter than the time before expiry at which the appliance renews its own certificate.
	expiryWarning = 14 * 24 * time.Hour
)

// Appliance is the state of a running appliance at the time Now.
type Appliance struct {
	Storage      Storage
	Schedules    []api.Schedule
	Replications []api.Replication
	Info         api.Info
	Ports        []Port            // The gateways' ports, as advertised to clients.
	Certificate  *x509.Certificate // Nil if the API is plain HTTP.
	Services     map[string]error  // By the flag that enables it, such as "nfs": why a service is down, or nil.
	DataDirErr   error             // Why the data directory is not writable, or nil.
	Root         bool
	Now          time.Time

	DataDirFilesystem string // Its type in the mount table.
}

// Check runs every check of the appliance. It fails only if the inventory can't be read.
func (a Appliance) Check(ctx context.Context) (api.Checkup, error) {
	findings, pools, err := checkStorage(ctx, a.Storage)
	if err != nil {
		return api.Checkup{}, err
	}
	findings = append(findings, checkSchedules(a.Schedules)...)
	findings = append(findings, checkReplications(a.Replications)...)
	findings = append(findings, a.checkFailover(pools)...)
	findings = append(findings, checkPorts(ctx, a.Ports, func(Port) string {
		return "set `advertise` in /etc/stowage/stowage.yaml to an address of this machine, then " + restart
	})...)
	findings = append(append(findings, a.checkServices()...), a.checkDataDir())
	return api.Checkup{Findings: append(findings, a.checkAddress(), a.checkCertificate(), a.checkRoot())}, nil
}

func (a Appliance) checkServices() (findings []api.Finding) {
	for _, name := range slices.Sorted(maps.Keys(a.Services)) {
		c := check{"service", name}
		finding := c.pass("it is running")
		if err := a.Services[name]; err != nil {
			remedy := "fix that cause, and the service starts by itself; or turn it off with --" + name + " off"
			finding = c.fail(remedy, "%v", err)
		}
		findings = append(findings, finding)
	}
	return findings
}

func (a Appliance) checkDataDir() api.Finding {
	c := check{name: "data-directory"}
	if err := a.DataDirErr; err != nil {
		return c.fail("look at `dmesg`; if the filesystem is frozen, run `fsfreeze --unfreeze` on it", "%v", err)
	}
	return c.pass("it is writable")
}

func (a Appliance) checkAddress() api.Finding {
	c := check{name: "advertised-address"}
	if address, err := netip.ParseAddr(a.Info.Host); err == nil && address.IsLoopback() || a.Info.Host == "localhost" {
		return c.warn("stowage serve --advertise ADDRESS --iscsi :3260 --nfs :2049",
			"clients are sent to %s, which no other machine reaches", a.Info.Host)
	}
	return c.pass("clients are sent to %s", a.Info.Host)
}

func (a Appliance) checkCertificate() api.Finding {
	const replace = "stowage serve --tls-cert NEW.crt --tls-key NEW.key; or leave both out, " +
		"for a certificate that renews itself"
	c, certificate := check{name: "certificate"}, a.Certificate
	public, err := url.Parse(a.Info.PublicURL)
	reachable := err == nil && public.Host != ""
	switch {
	case certificate == nil && reachable:
		return c.warn("stowage serve --insecure-http=false",
			"the API is plain HTTP beyond loopback, so its tokens can be read on the network")
	case certificate == nil:
		return c.pass("the API listens on loopback alone, and needs none")
	case a.Now.Before(certificate.NotBefore):
		return c.fail("timedatectl set-ntp true", "it is valid only from %s, so the clock is probably wrong",
			certificate.NotBefore.Format(time.DateTime))
	case a.Now.After(certificate.NotAfter):
		return c.fail(replace, "it expired on %s", certificate.NotAfter.Format(time.DateOnly))
	case a.Now.Add(expiryWarning).After(certificate.NotAfter):
		return c.warn(replace, "it expires on %s", certificate.NotAfter.Format(time.DateOnly))
	case reachable && certificate.VerifyHostname(public.Hostname()) != nil:
		return c.warn("stowage serve --advertise NAME, with a name that the certificate has",
			"it does not name %s, which is the API's advertised host", public.Hostname())
	}
	return c.pass("it is valid until %s", certificate.NotAfter.Format(time.DateOnly))
}

func (a Appliance) checkRoot() api.Finding {
	c := check{name: "root"}
	if !a.Root {
		return c.warn("sudo systemctl start stowage",
			"it runs without root, so all files of a volume have one owner, and there are no project quotas")
	}
	return c.pass("it runs as root, so files keep their owners")
}

package restic

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"unicode"
)

// The limits on an [Access].
const (
	maxAddressBytes  = 2_048
	maxPasswordBytes = 1_024
	maxVariables     = 64
	maxValueBytes    = 16 << 10
)

// minSecretBytes keeps a value such as "1" from being removed from every message.
const minSecretBytes = 6

const hidden = "***"

// Access is where a repository is, and what opens it. It holds secrets.
type Access struct {
	Address  string            `json:"address"`
	Password string            `json:"password"`
	Env      map[string]string `json:"env,omitempty"`
	Options  map[string]string `json:"options,omitempty"` // For --option, so they are not secret.
}

var (
	schemes = []string{"azure", "b2", "gs", "rclone", "rest", "s3", "sftp", "swift"}

	variableName = regexp.MustCompile(`^[A-Za-z][A-Za-z0-9_]{0,127}$`)
	optionName   = regexp.MustCompile(`^[a-z0-9]{1,32}\.[a-z0-9-]{1,64}$`)
	// rcloneParameters matches a connection string, such as ":s3,secret_access_key=KEY:bucket".
	rcloneParameters = regexp.MustCompile(`^:?[^:]*,[^:]*=`)
	// urlPassword matches up to the last at sign, because people paste passwords without escaping them.
	urlPassword = regexp.MustCompile(`^(.*?://[^:/]*:)(.*)(@[^@]*)$`)

	// backendVariables are the prefixes of the variables that configure a back end. Others could change which
	// repository restic opens, or how it runs.
	backendVariables = []string{
		"AWS_", "AZURE_", "B2_", "GOOGLE_", "OS_", "RCLONE_", "ST_", "RESTIC_AWS_", "RESTIC_REST_", "RESTIC_CACERT",
		"RESTIC_TLS_CLIENT_CERT", "RESTIC_COMPRESSION", "RESTIC_PACK_SIZE", "SSL_CERT_", "SSH_AUTH_SOCK",
		"HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY",
	}
	// s3Credentials are the variables of which one must be set. Without any, restic asks the cloud's metadata service,
	// and a user who has only forgotten the keys waits minutes for an obscure error.
	s3Credentials = []string{
		"AWS_ACCESS_KEY_ID", "AWS_PROFILE", "AWS_SHARED_CREDENTIALS_FILE", "AWS_WEB_IDENTITY_TOKEN_FILE",
	}
)

// CleanAddress validates a repository's address. Its errors do not repeat the address, which may hold a password.
func CleanAddress(typed string) (string, error) {
	address := strings.TrimSpace(typed)
	if len(address) > maxAddressBytes || strings.ContainsFunc(address, unicode.IsControl) {
		return "", fmt.Errorf("the repository's address must be one line of at most %d bytes", maxAddressBytes)
	}
	scheme, rest, _ := strings.Cut(address, ":")
	switch scheme = strings.ToLower(scheme); {
	case filepath.IsAbs(address):
		return filepath.Clean(address), nil
	case scheme == "local" && filepath.IsAbs(rest):
		return filepath.Clean(rest), nil
	case scheme == "rclone" && rcloneParameters.MatchString(rest):
		return "", errors.New("the parameters in an rclone address would show in lists and in rclone's arguments; " +
			"give them as RCLONE_ variables with --env-file")
	case slices.Contains(schemes, scheme) && rest != "":
		return scheme + ":" + rest, nil
	}
	return "", fmt.Errorf("the repository must be an absolute path on the appliance, or start with one of %s:, "+
		"as in s3:https://s3.example.com/bucket", strings.Join(schemes, ":, "))
}

// CleanPassword removes what restic removes from a password file: a byte-order mark and outer white space.
func CleanPassword(typed string) (string, error) {
	password := strings.TrimSpace(strings.TrimPrefix(typed, "\uFEFF"))
	if password == "" || len(password) > maxPasswordBytes || strings.ContainsRune(password, 0) {
		return "", fmt.Errorf("the password must be 1 to %d bytes of UTF-8 text, not counting outer white space",
			maxPasswordBytes)
	}
	return password, nil
}

// CheckEnv validates the variables for a repository.
func CheckEnv(address string, env map[string]string) error {
	if len(env) > maxVariables {
		return fmt.Errorf("there are %d variables, and the limit is %d", len(env), maxVariables)
	}
	for _, name := range slices.Sorted(maps.Keys(env)) {
		isPrefix := func(prefix string) bool { return strings.HasPrefix(strings.ToUpper(name), prefix) }
		switch value := env[name]; {
		case !variableName.MatchString(name): // It may be a secret that lacks its name.
			return errors.New("a variable's name must consist of letters, digits and underscores")
		case !slices.ContainsFunc(backendVariables, isPrefix):
			return fmt.Errorf("the variable %s does not configure a back end of restic; leave it out, and give the "+
				"repository and its password separately", name)
		case len(value) > maxValueBytes || strings.ContainsRune(value, 0):
			return fmt.Errorf("the value of %s must be text of at most %d bytes", name, maxValueBytes)
		}
	}
	isSet := func(name string) bool { return env[name] != "" }
	switch {
	case !strings.HasPrefix(address, "s3:"):
	case isSet("AWS_ACCESS_KEY_ID") != isSet("AWS_SECRET_ACCESS_KEY"),
		!slices.ContainsFunc(s3Credentials, isSet) && env["AWS_EC2_METADATA_DISABLED"] != "false":
		return errors.New("an S3 repository needs the variables AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or " +
			"AWS_EC2_METADATA_DISABLED=false to use the instance's role; give them with --env-file")
	}
	return nil
}

// CheckOptions validates restic's extended options.
func CheckOptions(options map[string]string) error {
	if len(options) > maxVariables {
		return fmt.Errorf("there are %d options, and the limit is %d", len(options), maxVariables)
	}
	for name, value := range options {
		if !optionName.MatchString(name) {
			return fmt.Errorf("%.70q is not an option such as s3.region; `restic options` lists them", name)
		}
		if len(value) > maxValueBytes || strings.ContainsFunc(value, unicode.IsControl) {
			return fmt.Errorf("the value of %s must be one line of at most %d bytes", name, maxValueBytes)
		}
	}
	return nil
}

// Directory returns the path of a repository in a directory of the appliance, and "" for any other.
func (a Access) Directory() string {
	if filepath.IsAbs(a.Address) {
		return a.Address
	}
	return ""
}

// PublicAddress returns the address without a password that it contains.
func (a Access) PublicAddress() string {
	return urlPassword.ReplaceAllString(a.Address, "${1}"+hidden+"${3}")
}

// redact removes every secret from text.
func (a Access) redact(text string) string {
	secrets := append(slices.Collect(maps.Values(a.Env)), a.Password)
	for _, holder := range append(slices.Collect(maps.Values(a.Env)), a.Address) {
		if parts := urlPassword.FindStringSubmatch(holder); parts != nil {
			text = strings.ReplaceAll(text, ":"+parts[2]+"@", ":"+hidden+"@")
			decoded, _ := url.PathUnescape(parts[2])
			secrets = append(secrets, parts[2], decoded)
		}
	}
	slices.SortFunc(secrets, func(a, b string) int { return cmp.Compare(len(b), len(a)) })
	for _, secret := range secrets {
		if len(secret) >= minSecretBytes {
			text = strings.NewReplacer(secret, hidden, url.QueryEscape(secret), hidden).Replace(text)
		}
	}
	return text
}

// inheritedEnv returns the few variables of the server that restic, ssh and rclone get.
func inheritedEnv() []string {
	env := []string{"LC_ALL=C"}
	for _, name := range []string{"PATH", "HOME", "SSL_CERT_FILE", "SSL_CERT_DIR"} {
		if value, set := os.LookupEnv(name); set {
			env = append(env, name+"="+value)
		}
	}
	return env
}

package node

import (
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"strconv"

	"github.com/daybook-storage/daybook/auth"
	"github.com/daybook-storage/daybook/internal/node/access"
)

// resolve resolves the address given to a listener's flag. It refuses an address beyond loopback unless
// callers must authenticate or --insecure is set.
func (p *Process) resolve(flag, address string) (*net.TCPAddr, error) {
	resolved, err := net.ResolveTCPAddr("tcp", address)
	if err != nil {
		return nil, fmt.Errorf("%s: %w; write it as host:port", flag, err)
	}
	if !resolved.IP.IsLoopback() && !p.guard.Authenticates() && !p.settings.Insecure {
		return nil, fmt.Errorf("%s %q is open to other hosts; give the --tls flags with --identities or --mutual-tls, "+
			"or add --insecure to let in anyone who can reach it", flag, address)
	}
	return resolved, nil
}

// bind listens on address, with the limit of connections that belongs to flag. Process.stop closes the
// listener.
func (p *Process) bind(flag string, address *net.TCPAddr) (net.Listener, error) {
	socket, err := net.ListenTCP("tcp", address)
	if err != nil {
		return nil, fmt.Errorf("%w; choose another address with %s", err, flag)
	}
	listener := &boundedListener{socket, make(chan struct{}, p.descriptors.connections[flag])}
	p.bound[flag] = listener
	p.closers = append(p.closers, listener)
	return listener, nil
}

// listen loads the security files and binds the gRPC, Kafka and HTTP listeners, but does not serve on them
// yet. bookies is the number of bookies that the process will run. A halted process has no Kafka listener.
func (p *Process) listen(bookies int) (err error) {
	if err := p.budgetDescriptors(bookies); err != nil {
		return err
	}
	p.bound = map[string]*boundedListener{}
	p.guard, err = access.NewGuard(p.settings.Access)
	if err != nil {
		return err
	}
	p.guard.Refused = p.metrics.Refused

	p.listener, p.Address, err = p.bindAdvertised("--listen", p.settings.Listen, "--advertise", p.settings.Advertise)
	if err != nil {
		return err
	}
	if p.guard.Own.TLS != nil {
		p.metrics.Gauge("certificate_expiry_timestamp_seconds", "When this server's certificate expires.", func() float64 {
			return float64(p.guard.Certificate().NotAfter.Unix())
		})
	}
	if p.Halted == nil {
		if err := p.listenKafka(); err != nil {
			return err
		}
	}
	return p.listenHTTP()
}

// bindAdvertised binds a listener to listen, and returns it with the address that others should dial:
// advertise if that is set, and otherwise listen's host with the port that was bound. The flags' names appear
// in errors.
func (p *Process) bindAdvertised(listenFlag, listen, advertiseFlag, advertise string) (net.Listener, string, error) {
	address, err := p.resolve(listenFlag, listen)
	if err != nil {
		return nil, "", err
	}
	host, _, _ := net.SplitHostPort(listen) // cannot fail, since resolve has accepted listen
	if advertise != "" {
		var port string
		host, port, err = net.SplitHostPort(advertise)
		_, portErr := strconv.ParseUint(port, 10, 16)
		if err != nil || host == "" || portErr != nil {
			return nil, "", fmt.Errorf("%s %q is not of the form host:port", advertiseFlag, advertise)
		}
	} else if address.IP == nil || address.IP.IsUnspecified() {
		return nil, "", fmt.Errorf("%s %s does not tell others how to reach this server; add %s HOST:PORT",
			listenFlag, listen, advertiseFlag)
	}

	// The certificate must be valid for each advertised host. If p.Address is set, its host has been checked.
	if checked, _, _ := net.SplitHostPort(p.Address); host != checked {
		if err := p.guard.ServeAs(host); err != nil {
			return nil, "", err
		}
	}

	listener, err := p.bind(listenFlag, address)
	if err == nil && advertise == "" {
		advertise = net.JoinHostPort(host, strconv.Itoa(listener.Addr().(*net.TCPAddr).Port))
	}
	return listener, advertise, err
}

// listenHTTP validates the HTTP flags, and binds the HTTP listener if they ask for one.
func (p *Process) listenHTTP() error {
	switch off := p.settings.HTTP == ""; {
	case off && p.settings.Pprof:
		return errors.New("--pprof needs --http")
	case off && len(p.settings.HTTPHosts) > 0:
		return errors.New("--http-hosts needs --http")
	case off:
		return nil
	}
	address, err := p.resolve("--http", p.settings.HTTP)
	if err != nil {
		return err
	}
	listener, err := p.bind("--http", address)
	if err != nil {
		return err
	}
	p.httpListener = p.securedForHTTP(listener)
	p.HTTP = "http://" + p.httpListener.Addr().String()
	if p.guard.Own.TLS != nil {
		p.HTTP = "https://" + p.httpListener.Addr().String()
	}
	return nil
}

// securedForHTTP wraps listener in TLS if the server has a certificate.
func (p *Process) securedForHTTP(listener net.Listener) net.Listener {
	if config := p.guard.ServerTLS("http/1.1"); config != nil {
		return tls.NewListener(listener, config)
	}
	return listener
}

// withServerName returns credentials that verify every server's certificate against the host of address,
// whichever address is dialled. The bookies of a standalone server need this to call each other: all but the
// first listen on 127.0.0.1, yet they show the certificate of the advertised address.
func withServerName(own auth.Credentials, address string) auth.Credentials {
	if own.TLS == nil {
		return own
	}
	return auth.Credentials{TLS: func() *tls.Config {
		config := own.TLS().Clone()
		config.ServerName, _, _ = net.SplitHostPort(address)
		return config
	}}
}

# Any flag of `bookie serve` is a key here.
dir: /var/lib/daybook
metadata: zk://zk1:2181,zk2:2181,zk3:2181/daybook
listen: 0.0.0.0:4181
http: 0.0.0.0:4182
advertise: bookie1:4181
rack: a
disk-reserve: 2GiB

tls-ca: /etc/daybook/ca.pem
tls-cert: /etc/daybook/bookie.pem
tls-key: /etc/daybook/bookie.key
identities: /etc/daybook/identities.yaml

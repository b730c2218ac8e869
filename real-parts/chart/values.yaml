image: ""
password: marker-password
# A hook that makes a rollback to this revision wait until the test ends its Job.
hook: false
# A StatefulSet beside the Deployment.
database: false

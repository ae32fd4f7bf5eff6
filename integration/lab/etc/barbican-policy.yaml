# Octavia and Barbican both ask for `member`, so it takes one more role to deny Barbican alone.
"secrets:get": "role:member and not role:no-secrets"
"secrets:post": "role:member and not role:no-secrets"

REMOTE: ${{ github.server_url }}/${{ github.repository }}
TOKEN: ${{ github.token }}
GIT_CONFIG_COUNT: 1
GIT_CONFIG_KEY_0: credential.helper
GIT_CONFIG_VALUE_0: '!f() { echo username=x-access-token; echo "password=$TOKEN"; }; f'

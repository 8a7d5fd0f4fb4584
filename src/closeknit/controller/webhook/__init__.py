"""The admission webhook, with its registration, certificate and admission policies."""

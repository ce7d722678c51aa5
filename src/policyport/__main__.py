"""`python -m policyport`."""

from policyport.cli import main

if __name__ == "__main__":
    main()

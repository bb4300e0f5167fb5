# NOT YET RUN: this workflow has been checked only by actionlint.
name: Windows

on: [push, pull_request, workflow_dispatch]

permissions:
  contents: read

jobs:
  package:
    name: Build with the WDK and run InfVerif
    runs-on: windows-2025
    timeout-minutes: 60
    defaults:
      run:
        shell: pwsh
    env:
      WDK_PACKAGE: 10.0.26100.4204
      KIT: 10.0.26100.0
    steps:
      - uses: actions/checkout@v4

      - name: Install the WDK
        run: |
          $packages = "$env:RUNNER_TEMP\packages"
          nuget install Microsoft.Windows.WDK.x64 -Version $env:WDK_PACKAGE -OutputDirectory $packages -ExcludeVersion
          if ($LASTEXITCODE) { exit $LASTEXITCODE }
          $wdk = "$packages\Microsoft.Windows.WDK.x64\c"
          $sdk = "$packages\Microsoft.Windows.SDK.CPP\c"
          # wdk-build expects the SDK's headers in the WDK's tree, as the installers leave them.
          Copy-Item "$sdk\Include\$env:KIT\*" "$wdk\Include\$env:KIT" -Recurse -Force
          Add-Content $env:GITHUB_ENV "WDKContentRoot=$wdk", "WindowsSdkBinPath=$sdk\bin", "Version_Number=$env:KIT"

      - name: Install cargo-make
        run: cargo install cargo-make --locked --no-default-features

      - name: Build, test-sign and package
        run: cargo make

      - name: Run InfVerif
        run: |
          $infverif = "$env:WDKContentRoot\tools\$env:KIT\x64\infverif.exe"
          foreach ($rules in '/w', '/h') {
            & $infverif /v $rules (Get-ChildItem target\driver\mlx4_bus_package\*.inf).FullName
            if ($LASTEXITCODE) { exit $LASTEXITCODE }
          }

      - name: Start mlx4ctl
        run: target\driver\mlx4_bus_package\mlx4ctl.exe --version

      - uses: actions/upload-artifact@v4
        with:
          name: mlx4_bus
          path: target/driver/mlx4_bus_package

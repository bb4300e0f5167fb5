# The README's manual steps, on the model of Windows. It runs in the package's folder.
. "$PSScriptRoot/setup/common.ps1"
'Root', 'TrustedPublisher' | ForEach-Object { Add-Certificate $_ "$PSScriptRoot/mlx4_bus.cer" }
exit (Invoke-PnpUtil /add-driver $Inf /install)

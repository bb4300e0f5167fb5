# What install.ps1 and uninstall.ps1 share.

Set-StrictMode -Version 3
$ErrorActionPreference = 'Stop'

# -WhatIf and -Confirm apply once, in Request-Approval. Left set, they would reach every cmdlet,
# and make even Get-FileHash ask or do nothing.
$Approval = @{ WhatIf = [bool] $WhatIfPreference; Confirm = "$ConfirmPreference" -in 'Low', 'Medium' }
$WhatIfPreference = $false
$ConfirmPreference = 'None'

$Inf, $Image, $Mlx4Ctl = 'mlx4_bus.inf', 'mlx4_bus.sys', 'mlx4ctl.exe' |
    ForEach-Object { Join-Path (Split-Path $PSScriptRoot) $_ }
$CertificateStores = 'Root', 'TrustedPublisher'

# Exit statuses of pnputil.
$NoDeviceUpdated = 259
$RestartRequired = 3010

. "$PSScriptRoot/windows.ps1"
. "$PSScriptRoot/cards.ps1"
. "$PSScriptRoot/journal.ps1"
. "$PSScriptRoot/ipoib.ps1"

function Invoke-Main([scriptblock] $Body) {
    try { & $Body } catch {
        [Console]::Error.WriteLine("error: $($_.Exception.Message)")
        exit 1
    }
    exit 0
}

function Exit-ForRestart {
    Write-Host 'Restart Windows to finish.'
    exit $RestartRequired
}

function Assert-Elevated {
    if (-not (Test-Elevated)) { throw "Run this from a PowerShell started with 'Run as administrator'." }
}

# Returns only if the script may go on to change the machine.
function Request-Approval([string] $Action, [string] $Target) {
    $ask = {
        [CmdletBinding(SupportsShouldProcess)]
        param()
        $PSCmdlet.ShouldProcess($Target, $Action)
    }
    if (& $ask @Approval) { return }
    if ($Approval.WhatIf) { exit 0 }
    throw 'Declined. Nothing was changed.'
}
